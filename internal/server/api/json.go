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

// serveCall runs a unary method as gRPC would, with its generated handler and the same interceptor. Only the encoding
// differs.
func (s *service) serveCall(w http.ResponseWriter, r *http.Request, name string) {
	methods := pb.MayflyService_ServiceDesc.Methods
	i := slices.IndexFunc(methods, func(m grpc.MethodDesc) bool { return m.MethodName == name })
	if i < 0 {
		var names []string
		for _, m := range methods {
			names = append(names, m.MethodName)
		}
		err := ca.Errorf(ca.NotFound, "there is no method %.63q", name).WithHint("%s", suggest.From(name, names))
		writeError(w, err)
		return
	}
	// Requiring this type prevents cross-site requests. A page of another site cannot make a browser send it, with the
	// browser's cookies or client certificate.
	if media, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); media != "application/json" {
		err := ca.Errorf(ca.BadRequest, "the body is not declared as JSON").
			WithHint("send Content-Type: application/json, as `curl --json` does")
		writeErrorWithStatus(w, http.StatusUnsupportedMediaType, err)
		return
	}

	ctx := r.Context()
	call := callInfo{method: name}
	decode := func(req any) error {
		message := req.(proto.Message) //nolint:forcetypeassert // Generated code passes it.
		if err := decodeJSON(w, r, message); err != nil {
			return s.telemetry.report(ctx, call, err)
		}
		return nil
	}
	reply, err := methods[i].Handler(s, ctx, decode, s.interceptUnary)
	w.Header().Set(pb.PinsTrailer, strings.Join(s.pins(), ","))
	if err != nil {
		writeError(w, err)
		return
	}
	message := reply.(proto.Message) //nolint:forcetypeassert // Generated code returns it.
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(message)
	if err != nil {
		writeError(w, s.telemetry.report(ctx, call, err))
		return
	}
	_, _ = w.Write(append(text, '\n'))
}

func decodeJSON(w http.ResponseWriter, r *http.Request, req proto.Message) error {
	body, err := readBody(w, r, maxJSON, ca.BadRequest)
	if err != nil {
		return err
	}
	if body, err = textfile.Decode(body); err != nil {
		return errNotJSON(req, err)
	}
	if len(bytes.TrimSpace(body)) == 0 {
		return nil
	}
	if tooManyJSONEntries(body) {
		return errTooManyEntries()
	}
	if err := protojson.Unmarshal(body, req); err != nil {
		return errNotJSON(req, err)
	}
	return nil
}

// safeJSONDetail matches the part of a protojson error that is safe to repeat. The rest quotes the value, which may
// be a secret.
var safeJSONDetail = regexp.MustCompile(`\(line \d+:\d+\)(` +
	`: (unknown|duplicate) field "\w{1,63}"|` +
	`: invalid value for \w+ field \w+|` +
	`: invalid google\.protobuf\.\w+ value)?`)

func errNotJSON(req proto.Message, cause error) error {
	message := "the body is not JSON for " + string(proto.MessageName(req).Name())
	if detail := safeJSONDetail.FindString(cause.Error()); detail != "" {
		message += " " + detail
	}
	return ca.Errorf(ca.BadRequest, "%s", message).
		WithHint(`use the fields of mayfly.proto, with bytes in base64 and a length of time as "300s"`)
}
