package api

import (
	"bytes"
	"context"
	"mime"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/suggest"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// maxJSON has room for maxMessage in base64.
const maxJSON = 7 << 20

// callContext describes an HTTP request as gRPC would describe a call.
func callContext(r *http.Request) context.Context {
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	ctx := peer.NewContext(r.Context(), &peer.Peer{
		Addr:      net.TCPAddrFromAddrPort(from),
		LocalAddr: local,
		AuthInfo:  credentials.TLSInfo{State: *r.TLS},
	})
	return metadata.NewIncomingContext(ctx, metadata.MD{
		"authorization": r.Header.Values("Authorization"),
		accessHeader:    r.Header.Values(accessHeader),
		forwardedHeader: r.Header.Values(forwardedHeader),
	})
}

// serveCall runs a unary method as gRPC would: by its generated handler, through
// the same interceptor. Only the encoding differs.
func (s *service) serveCall(w http.ResponseWriter, r *http.Request, name string) {
	methods := pb.MayflyService_ServiceDesc.Methods
	i := slices.IndexFunc(methods, func(m grpc.MethodDesc) bool { return m.MethodName == name })
	if i < 0 {
		var names []string
		for _, m := range methods {
			names = append(names, m.MethodName)
		}
		writeError(w, 0, ca.Errorf(ca.NotFound, "there is no method %.63q", name).WithHint("%s", suggest.From(name, names)))
		return
	}
	// No page of another site can have a browser send this type, with its cookies or its certificate.
	if media, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); media != "application/json" {
		writeError(w, http.StatusUnsupportedMediaType, ca.Errorf(ca.BadRequest, "the body is not declared as JSON").WithHint("send Content-Type: application/json, as `curl --json` does"))
		return
	}

	ctx := r.Context()
	reply, err := methods[i].Handler(s, ctx, func(req any) error {
		if err := decodeJSON(w, r, req.(proto.Message)); err != nil { //nolint:forcetypeassert // Generated code passes it.
			return s.journal.report(ctx, entry{method: name}, err)
		}
		return nil
	}, s.unary)
	_, pins := s.ca.Roots()
	w.Header().Set(pb.PinsTrailer, strings.Join(pins, ","))
	if err != nil {
		writeStatus(w, 0, err)
		return
	}
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(reply.(proto.Message)) //nolint:forcetypeassert // Likewise.
	if err != nil {
		writeStatus(w, 0, s.journal.report(ctx, entry{method: name}, err))
		return
	}
	_, _ = w.Write(append(text, '\n'))
}

// protojson goes on to quote the value, which may be a secret.
var jsonMistake = regexp.MustCompile(`\(line \d+:\d+\)(: (unknown|duplicate) field "\w{1,63}"|: invalid value for \w+ field \w+|: invalid google\.protobuf\.\w+ value)?`)

func decodeJSON(w http.ResponseWriter, r *http.Request, req proto.Message) error {
	body, err := readBody(w, r, maxJSON, ca.BadRequest)
	if err != nil {
		return err
	}
	if body, err = textfile.Decode(body); err == nil && len(bytes.TrimSpace(body)) > 0 {
		if tooManyJSONEntries(body) {
			return errTooManyEntries()
		}
		err = protojson.Unmarshal(body, req)
	}
	if err != nil {
		return ca.Errorf(ca.BadRequest, "%s", strings.TrimSpace("the body is not JSON for "+string(proto.MessageName(req).Name())+" "+jsonMistake.FindString(err.Error()))).
			WithHint(`use the fields of mayfly.proto, with bytes in base64 and a length of time as "300s"`)
	}
	return nil
}
