package api

import (
	"context"
	"crypto/x509"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const forwardedHeader = "x-forwarded-for"

// accessHeader is where Cloudflare Access puts its token.
const accessHeader = "cf-access-jwt-assertion"

// prove returns what the call shows of its caller.
func (s *service) prove(ctx context.Context) (engine.Proof, error) {
	proof, err := s.verifyCredential(ctx)
	if values := metadata.ValueFromIncomingContext(ctx, pb.PositionHeader); len(values) > 0 {
		proof.Position = values[0]
	}
	return proof, err
}

// verifyCredential verifies the one credential that counts: a bearer token, else Access's,
// else the key of the TLS handshake. A bad one never falls back on the next.
func (s *service) verifyCredential(ctx context.Context) (engine.Proof, error) {
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) > 0 {
		scheme, token, _ := strings.Cut(values[0], " ")
		if len(values) > 1 || !strings.EqualFold(scheme, "bearer") {
			return engine.Proof{}, ca.Errorf(ca.BearerInvalid, "the authorization is not one bearer token").WithHint(`send "Bearer " and a JWT, once`)
		}
		return s.Tokens.Verify(ctx, token, time.Now())
	}
	if values := metadata.ValueFromIncomingContext(ctx, accessHeader); len(values) > 0 {
		return s.Tokens.Verify(ctx, strings.Join(values, " "), time.Now())
	}
	if cert := clientCertificate(ctx); cert != nil {
		return engine.Proof{Key: ca.Fingerprint(cert.RawSubjectPublicKeyInfo)}, nil
	}
	return engine.Proof{}, ca.Errorf(ca.UnknownCaller, "the call came with no client certificate and no bearer token").WithHint("present identity.pem from a Mayfly home, or a token from `mayfly bearer`")
}

func clientCertificate(ctx context.Context) *x509.Certificate {
	if p, ok := peer.FromContext(ctx); ok {
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok && len(info.State.PeerCertificates) > 0 {
			return info.State.PeerCertificates[0]
		}
	}
	return nil
}

// origin returns the TCP peer or, from a trusted proxy, the last forwarded address
// that is no proxy's. Whatever stands before that, the caller may have written.
func (s *service) origin(ctx context.Context) (from netip.Addr) {
	if p, ok := peer.FromContext(ctx); ok {
		if tcp, ok := p.Addr.(*net.TCPAddr); ok {
			from = tcp.AddrPort().Addr().Unmap().WithZone("")
		}
	}
	trusted := func(p netip.Prefix) bool { return p.Contains(from) }
	if !slices.ContainsFunc(s.TrustedProxies, trusted) {
		return from
	}
	for _, header := range slices.Backward(metadata.ValueFromIncomingContext(ctx, forwardedHeader)) {
		for _, hop := range slices.Backward(strings.Split(header, ",")) {
			// One that cannot be read is in no network.
			if from, _ = netip.ParseAddr(strings.TrimSpace(hop)); !from.IsValid() {
				withPort, _ := netip.ParseAddrPort(strings.TrimSpace(hop))
				from = withPort.Addr()
			}
			from = from.Unmap().WithZone("")
			if !slices.ContainsFunc(s.TrustedProxies, trusted) {
				return from
			}
		}
	}
	return from
}
