// Package api serves a [ca.CA] over gRPC and HTTPS. It finds the caller's proof,
// holds each method to its roles, and translates; it decides nothing else.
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

// Options are the rest of a server.
type Options struct {
	Policy         policyfile.Options
	Tokens         *authn.Verifier
	Environments   map[string]*environment.Environment
	URL            string // of the HTTPS listener, or ""
	TrustedProxies []netip.Prefix
	Log            *slog.Logger
	Metrics        prometheus.Registerer // nil for none
}

type service struct {
	pb.UnimplementedMayflyServiceServer
	Options

	ca        *engine.CA
	journal   *journal
	admission admission
	strangers strangers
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
		// The handshake proves that the client holds the certificate's key,
		// and the key is all that is looked up. No chain counts for anything.
		ClientAuth:             tls.RequestClientCert,
		SessionTicketsDisabled: true,
	}
}

// New returns the two faces of one service. Each must be served on a [Listener].
func New(authority *engine.CA, opts Options) (*grpc.Server, *http.Server) {
	s := &service{ca: authority, Options: opts, journal: newJournal(opts.Log, opts.Metrics)}
	s.strangers.lookups = make(chan struct{}, strangerLookups)
	s.strangers.sweep.Interval = strangerBurst / strangerRate * time.Second
	promauto.With(opts.Metrics).NewGaugeFunc(prometheus.GaugeOpts{Name: "mayfly_calls_under_way", Help: "Calls that count towards the limit at which more are shed."},
		func() float64 { return float64(s.admission.calls.count()) })
	config := TLSConfig(authority.ServerCertificate, tls.VersionTLS13)
	config.GetConfigForClient = s.awaitTurnWithHint
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(config)),
		grpc.UnaryInterceptor(s.unary),
		grpc.ChainStreamInterceptor(s.admitStream, s.stream),
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(protocodec.Name)}),
		grpc.MaxRecvMsgSize(maxMessage),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxHeaderListSize(maxHeaders),
		grpc.InTapHandle(limitReceiving),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		// Signing needs a deep stack, which a new goroutine would grow for each call.
		grpc.NumStreamWorkers(uint32(32*runtime.GOMAXPROCS(0))), //nolint:gosec // Small and positive.
		// A fixed window spares a ping for each request.
		grpc.StaticStreamWindowSize(1<<20),
		grpc.StaticConnWindowSize(1<<20),
	)
	admitting := admittingServer{server, s}
	pb.RegisterMayflyServiceServer(admitting, s)
	healthpb.RegisterHealthServer(admitting, health{ca: authority})
	reflection.Register(admitting)
	return server, s.httpServer()
}
