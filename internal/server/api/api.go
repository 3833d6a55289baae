// Package api serves an [engine.CA] over gRPC, and over HTTPS as JSON. It makes no decisions about credentials: it
// limits load, authenticates callers, and converts between protobuf messages and the engine's types.
//
// Start at [New]. A call passes through these stages:
//
//  1. A [Listener] accepts its connection, and shares connections and TLS handshakes fairly (listener.go, conn.go).
//  2. Admission takes or sheds the call before its request is read (admission_hooks.go, admission_pools.go).
//  3. The interceptor authenticates the caller and checks its role (interceptor.go, authenticate.go, roles.go).
//  4. A handler, such as Issue in agent.go, calls the engine.
//  5. Telemetry counts and logs the result (telemetry.go).
//
// https.go routes the HTTPS listener, which also receives webhooks and publishes the keys that verify JWTs.
package api

import (
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/netip"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/server/authn"
	"github.com/mayfly-ca/mayfly/internal/server/environment"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// Options are what the API needs besides the engine.
type Options struct {
	Policy         policyfile.Options
	Tokens         *authn.Verifier
	Environments   map[string]*environment.Environment
	URL            string // the HTTPS listener's URL, or "" if there is no such listener
	TrustedProxies []netip.Prefix
	Log            *slog.Logger
	Metrics        prometheus.Registerer // nil for none
}

type service struct {
	pb.UnimplementedMayflyServiceServer
	Options

	ca           *engine.CA
	telemetry    *telemetry
	admission    admission
	authFailures *authFailureLimiter
}

// TLSConfig returns the configuration of a listener that presents certificate.
func TLSConfig(certificate func() *tls.Certificate, minVersion uint16) *tls.Config {
	return &tls.Config{
		MinVersion:         minVersion,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) { return nil, awaitTurn(hello) },
		// A client that was asked for a second hello has lost its turn, and waits again before the signature.
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return certificate(), awaitTurn(hello)
		},
		// The handshake proves that the client holds the certificate's key. The CA identifies a caller by that key
		// alone, and ignores the chain.
		ClientAuth:             tls.RequestClientCert,
		SessionTicketsDisabled: true,
	}
}

// New returns a gRPC server and an HTTPS server for one service. Each must be served on a [Listener].
func New(core *engine.CA, opts Options) (*grpc.Server, *http.Server) {
	s := &service{
		Options:      opts,
		ca:           core,
		telemetry:    newTelemetry(opts.Log, opts.Metrics),
		authFailures: newAuthFailureLimiter(),
	}
	promauto.With(opts.Metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "mayfly_calls_under_way",
		Help: "Calls that count towards the limit at which more are shed.",
	}, func() float64 { return float64(s.admission.calls.count()) })
	config := TLSConfig(core.ServerCertificate, tls.VersionTLS13)
	config.GetConfigForClient = s.awaitTurnWithHint
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(config)),
		grpc.UnaryInterceptor(s.interceptGRPCUnary),
		grpc.ChainStreamInterceptor(s.admitStream, s.interceptGRPCStream),
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(protocodec.Name)}),
		grpc.MaxRecvMsgSize(maxMessage),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxHeaderListSize(maxHeaders),
		grpc.InTapHandle(startReceiveTimer),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{
			MinTime:             5 * time.Second,
			PermitWithoutStream: true,
		}),
		// Signing needs a deep stack, which a new goroutine would grow for each call.
		grpc.NumStreamWorkers(uint32(32*runtime.GOMAXPROCS(0))), //nolint:gosec // Small and positive.
		// A fixed window saves the ping with which gRPC would estimate bandwidth at each request.
		grpc.StaticStreamWindowSize(1<<20),
		grpc.StaticConnWindowSize(1<<20),
	)
	admitting := admittingServer{server, s}
	pb.RegisterMayflyServiceServer(admitting, s)
	healthpb.RegisterHealthServer(admitting, health{ca: core})
	reflection.Register(admitting)
	return server, s.httpServer()
}
