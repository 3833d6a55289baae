package api

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/filekeys"
	"github.com/mayfly-ca/mayfly/internal/protocol/rpcerror"
	"github.com/mayfly-ca/mayfly/internal/store"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func TestTheInterceptorRefusesUnlistedMethodsAndHidesPanics(t *testing.T) {
	dir := Dir(t)
	key := []byte("an operator's key")
	db := Must(store.Open(t.Context(), filepath.Join(dir, "db")))(t)
	defer db.Close()
	folder := Must(filekeys.Open(filepath.Join(dir, "keys")))(t)
	authority := Must(engine.Open(t.Context(), engine.Config{
		Store:     db,
		Keys:      folder,
		Witnesses: folder,
		Address:   "127.0.0.1:1",
		Operators: policy.Principals{{Role: policy.RoleOperator, Name: "admin", Key: ca.Fingerprint(key)}},
	}))(t)
	var log strings.Builder
	s := &service{
		ca:           authority,
		telemetry:    newTelemetry(slog.New(slog.NewTextHandler(&log, nil)), nil),
		authFailures: newAuthFailureLimiter(),
	}
	ctx := peer.NewContext(t.Context(), &peer.Peer{Addr: &net.TCPAddr{}, AuthInfo: credentials.TLSInfo{
		State: tls.ConnectionState{PeerCertificates: []*x509.Certificate{{RawSubjectPublicKeyInfo: key}}},
	}})
	call := func(method string) error {
		err := s.intercept(ctx, method, true, func(context.Context) error { panic("a private detail") })
		return rpcerror.FromStatus(grpcError(err))
	}

	// A method that no role is given is refused, even to an operator.
	FailsWith(t, call("/mayfly.v1.MayflyService/AddedTomorrow"), ca.Forbidden)
	FailsWith(t, call(strings.TrimPrefix(pb.MayflyService_GetStatus_FullMethodName, "/")), ca.Forbidden)

	err := call(pb.MayflyService_GetStatus_FullMethodName)
	FailsWith(t, err, ca.Internal)
	if strings.Contains(err.Error(), "private") {
		t.Errorf("the caller saw the panic: %v", err)
	}
	Contains(t, log.String(), "a private detail",
		"request="+ca.AsError(err).Request+" method=GetStatus reason=INTERNAL caller=operator/admin")
}

func TestEveryMethodHasARole(t *testing.T) {
	desc := pb.MayflyService_ServiceDesc
	var names []string
	for _, method := range desc.Methods {
		names = append(names, method.MethodName)
	}
	for _, stream := range desc.Streams {
		names = append(names, stream.StreamName)
	}
	for _, name := range names {
		method := "/" + desc.ServiceName + "/" + name
		if publicMethods[method] {
			t.Errorf("%s needs no authentication", name)
		}
		if len(methodRoles[method]) == 0 && method != pb.MayflyService_Enroll_FullMethodName {
			t.Errorf("no role may call %s", name)
		}
	}
	Equal(t, "entries in the table, which leaves out Enroll", len(methodRoles), len(names)-1)
}
