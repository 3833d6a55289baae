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

// proofOf returns the verified key or token of a call, with the ledger position that the client has sent.
func (s *service) proofOf(ctx context.Context) (engine.Proof, error) {
	proof, err := s.verifyProof(ctx)
	if values := metadata.ValueFromIncomingContext(ctx, pb.PositionHeader); len(values) > 0 {
		proof.Position = values[0]
	}
	return proof, err
}

// verifyProof verifies the first credential that the call has, in this order: a bearer token, a Cloudflare Access
// token, the key of the TLS handshake. If that credential is invalid, the call fails and the others are not tried.
func (s *service) verifyProof(ctx context.Context) (engine.Proof, error) {
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) > 0 {
		scheme, token, _ := strings.Cut(values[0], " ")
		if len(values) > 1 || !strings.EqualFold(scheme, "bearer") {
			return engine.Proof{}, ca.Errorf(ca.BearerInvalid, "the authorization is not one bearer token").
				WithHint(`send "Bearer " and a JWT, once`)
		}
		return s.Tokens.Verify(ctx, token, time.Now())
	}
	if values := metadata.ValueFromIncomingContext(ctx, accessHeader); len(values) > 0 {
		return s.Tokens.Verify(ctx, strings.Join(values, " "), time.Now())
	}
	if cert := clientCertificate(ctx); cert != nil {
		return engine.Proof{Key: ca.Fingerprint(cert.RawSubjectPublicKeyInfo)}, nil
	}
	return engine.Proof{}, ca.Errorf(ca.UnknownCaller, "the call came with no client certificate and no bearer token").
		WithHint("present identity.pem from a Mayfly home, or a token from `mayfly bearer`")
}

func clientCertificate(ctx context.Context) *x509.Certificate {
	if p, ok := peer.FromContext(ctx); ok {
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok && len(info.State.PeerCertificates) > 0 {
			return info.State.PeerCertificates[0]
		}
	}
	return nil
}

// clientAddress returns the address of the TCP peer. If the peer is a trusted proxy, it returns the last address in
// X-Forwarded-For that is not a trusted proxy's. Any earlier address in that header may have been written by the
// client.
func (s *service) clientAddress(ctx context.Context) netip.Addr {
	var from netip.Addr
	if p, ok := peer.FromContext(ctx); ok {
		if tcp, ok := p.Addr.(*net.TCPAddr); ok {
			from = tcp.AddrPort().Addr().Unmap().WithZone("")
		}
	}
	if !s.isTrustedProxy(from) {
		return from
	}
	for _, header := range slices.Backward(metadata.ValueFromIncomingContext(ctx, forwardedHeader)) {
		for _, hop := range slices.Backward(strings.Split(header, ",")) {
			from = parseHop(strings.TrimSpace(hop))
			if !s.isTrustedProxy(from) {
				return from
			}
		}
	}
	return from
}

func (s *service) isTrustedProxy(address netip.Addr) bool {
	return slices.ContainsFunc(s.TrustedProxies, func(network netip.Prefix) bool { return network.Contains(address) })
}

// parseHop parses an address with or without a port. Other text gives the zero address, which is in no network.
func parseHop(hop string) netip.Addr {
	address, err := netip.ParseAddr(hop)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(hop)
		address = withPort.Addr()
	}
	return address.Unmap().WithZone("")
}
