package client_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/server"
	"github.com/mayfly-ca/mayfly/internal/server/deploy"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// The world that the examples run in: a real CA with the example policy, and a
// server for each of two destinations.
var (
	controlPlaneHome string
	newToken         func() string
	newDelivery      func() (http.Header, []byte)
	billing          struct {
		url   string
		roots *x509.CertPool
	}
	build struct {
		address string
		hostKey ssh.PublicKey
	}
)

func TestMain(m *testing.M) {
	os.Exit(Main(func(t TB) int {
		operator := startCA(t)
		trust := func(destination string) string {
			request := &pb.GetTrustRequest{Destination: destination}
			return Must(operator.API.GetTrust(t.Context(), request))(t).GetRoots()
		}
		startBilling(t, trust("billing-api"))
		startBuildHost(t, trust("build-host"))
		return m.Run()
	}))
}

func startCA(t TB) *client.Client {
	dir := Dir(t)
	address, _ := Address(t)
	cfg := Must(deploy.Init(dir, deploy.Options{TrustDomain: "acme.example", Listen: address, Dev: true}))(t)
	s := Must(server.Start(t.Context(), cfg, slog.New(slog.DiscardHandler)))(t)
	t.Cleanup(func() { _ = s.Close() })
	_, pins := s.CA.Roots()
	Check(t, deploy.PinOperator(cfg, pins))

	controlPlaneHome = filepath.Join(dir, deploy.OperatorHome)
	operator := Must(client.Open(controlPlaneHome))(t)
	t.Cleanup(func() { _ = operator.Close() })
	source := []byte(Read(t, dir, deploy.PolicyFile))
	Must(operator.API.ApplyPolicy(t.Context(), &pb.ApplyPolicyRequest{Source: source}))(t)
	newToken = func() string {
		request := &pb.StartSessionRequest{Agent: "invoice-bot"}
		return Must(operator.API.StartSession(context.Background(), request))(t).GetToken()
	}
	newDelivery = func() (http.Header, []byte) {
		secret := Must(webhook.ParseSecret(Read(t, dir, deploy.WebhookFile)))(t)
		d := Must(secret.Sign(rand.Text(), time.Now(), []byte("{}")))(t)
		return http.Header{
			"Webhook-Id": {d.ID}, "Webhook-Timestamp": {d.Timestamp}, "Webhook-Signature": {d.Signature},
		}, d.Body
	}
	return operator
}

func startBilling(t TB, roots string) {
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "hello, ", r.TLS.PeerCertificates[0].Subject)
	}))
	cert := NewServerCert(t, Dir(t))
	s.TLS = &tls.Config{
		Certificates: []tls.Certificate{cert.Pair},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    Pool(t, roots),
	}
	s.StartTLS()
	t.Cleanup(s.Close)
	billing.url, billing.roots = s.URL, cert.Roots
}

func startBuildHost(t TB, roots string) {
	checker := &ssh.CertChecker{
		SupportedCriticalOptions: []string{"force-command"},
		IsUserAuthority: func(key ssh.PublicKey) bool {
			return bytes.HasPrefix([]byte(roots), bytes.TrimSpace(ssh.MarshalAuthorizedKey(key)))
		},
	}
	config := &ssh.ServerConfig{PublicKeyCallback: checker.Authenticate}
	hostKey := Must(ssh.NewSignerFromSigner(Must(pemkey.GenerateEd25519())(t)))(t)
	config.AddHostKey(hostKey)
	listener := Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	build.address, build.hostKey = listener.Addr().String(), hostKey.PublicKey()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if session, _, _, err := ssh.NewServerConn(conn, config); err == nil {
				_ = session.Wait()
			}
		}
	}()
}
