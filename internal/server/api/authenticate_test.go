package api

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/server/authn"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestTheClientAddressBehindTrustedProxies(t *testing.T) {
	s := &service{Options: Options{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}}
	for _, c := range []struct {
		name, peer string
		forwarded  []string
		want       string
	}{
		{"no proxy", "192.0.2.1", nil, "192.0.2.1"},
		{"an untrusted peer's header", "192.0.2.1", []string{"198.51.100.1"}, "192.0.2.1"},
		{"a proxy with no header", "10.0.0.1", nil, "10.0.0.1"},
		{"one proxy", "10.0.0.1", []string{"192.0.2.1"}, "192.0.2.1"},
		{"a proxy mapped into IPv6", "::ffff:10.0.0.1", []string{"::ffff:192.0.2.1"}, "192.0.2.1"},
		{"two proxies", "10.0.0.1", []string{"192.0.2.1, 10.0.0.2"}, "192.0.2.1"},
		{"a hop that the client wrote", "10.0.0.1", []string{"198.51.100.1, 192.0.2.1"}, "192.0.2.1"},
		{"several headers", "10.0.0.1", []string{"198.51.100.1", "192.0.2.1", "10.0.0.2"}, "192.0.2.1"},
		{"a port", "10.0.0.1", []string{"[2001:db8::1]:443"}, "2001:db8::1"},
		{"an unreadable hop", "10.0.0.1", []string{"192.0.2.1, unknown"}, netip.Addr{}.String()},
	} {
		from := net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(c.peer), 1))
		ctx := peer.NewContext(t.Context(), &peer.Peer{Addr: from})
		ctx = metadata.NewIncomingContext(ctx, metadata.MD{forwardedHeader: c.forwarded})
		Equal(t, c.name, s.clientAddress(ctx).String(), c.want)
	}
}

func TestABadTokenDoesNotFallBackOnTheTLSKey(t *testing.T) {
	s := &service{Options: Options{Tokens: &authn.Verifier{}}}
	_, err := s.proofOf(t.Context())
	FailsWith(t, err, ca.UnknownCaller)

	key := []byte("a key")
	ctx := peer.NewContext(t.Context(), &peer.Peer{AuthInfo: credentials.TLSInfo{
		State: tls.ConnectionState{PeerCertificates: []*x509.Certificate{{RawSubjectPublicKeyInfo: key}}},
	}})
	Equal(t, "the key", Must(s.proofOf(ctx))(t).Key, ca.Fingerprint(key))
	for _, headers := range []metadata.MD{
		{"authorization": {"Bearer nonsense"}},
		{"authorization": {"Basic nonsense"}},
		{"authorization": {"Bearer one", "Bearer two"}},
		{accessHeader: {"nonsense"}},
	} {
		_, err := s.proofOf(metadata.NewIncomingContext(ctx, headers))
		FailsWith(t, err, ca.BearerInvalid)
	}
}

func TestOnlyFailuresToAuthenticateAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newAuthFailureLimiter()
		failing := source{connection: "192.0.2.1:1"}
		refused := source{connection: "192.0.2.1:2"}
		for range authFailureBurst {
			Check(t, l.allow(failing))
			l.record(failing, ca.Errorf(ca.BearerInvalid, "invalid"))
			l.record(refused, ca.Errorf(ca.NotGranted, "not granted"))
		}
		FailsWith(t, l.allow(failing), ca.RateLimited)
		Check(t, l.allow(refused))
		time.Sleep(time.Second)
		Check(t, l.allow(failing))
	})
}
