package broker

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// The protocols that a destination can speak.
const (
	overHTTP     = "http"
	overPostgres = "postgres"
	overTCP      = "tcp"
	overSSH      = "ssh"
)

var defaultPorts = map[string]int32{overHTTP: 443, overTCP: 443, overPostgres: 5432, overSSH: 22}

// A route says how to reach one destination, and on which conditions. A change to either makes a new route.
type route struct {
	*pb.Access

	name, protocol, port string
	hosts                []string
	traits               pki.Traits
	unsupported          error // It is set if this release does not know the destination's kind.

	// These are built on first use, because a session uses few of the destinations that it may reach.
	trust     func() *serverTrust
	tokenPool func() *http.Transport // shared by all requests that carry a JWT
}

func newRoute(access *pb.Access) *route {
	d := access.GetDestination()
	kind := pki.Kind(d.GetKind())
	r := &route{
		Access:   access,
		name:     d.GetName(),
		protocol: cmp.Or(d.GetProtocol(), overSSH), // The CA names no protocol for an SSH destination.
		hosts:    d.GetHosts(),
		traits:   kind.Traits(),
	}
	_, r.unsupported = kind.Profile()
	r.port = strconv.Itoa(int(cmp.Or(d.GetPort(), defaultPorts[r.protocol])))
	r.trust = sync.OnceValue(func() *serverTrust { return parseTrust(r.traits, access.GetHostTrust()) })
	r.tokenPool = sync.OnceValue(func() *http.Transport { return r.newPool(nil) })
	return r
}

// rationed reports whether each credential for the route uses up an approval or part of a quota.
func (r *route) rationed() bool { return r.GetConfirm() || r.GetQuota() > 0 }

func isPattern(host string) bool { return strings.HasPrefix(host, "*.") }

// patternOf returns the pattern that covers a host name, or "". A star stands for one whole label.
func patternOf(host string) string {
	label, rest, _ := strings.Cut(host, ".")
	_, err := netip.ParseAddr(host)
	if isAddress := err == nil; isAddress || label == "*" || rest == "" {
		return ""
	}
	return "*." + rest
}

// covers reports whether a host is one of the destination's, by its name or by a pattern.
func (r *route) covers(host string) bool {
	return !isPattern(host) && (slices.Contains(r.hosts, host) || slices.Contains(r.hosts, patternOf(host)))
}

// pickHost returns the requested host if the destination has it. For "" it returns the destination's first host.
func (r *route) pickHost(requested string) (string, error) {
	if requested != "" {
		host, err := protocol.ParseHost(requested)
		if err != nil || !r.covers(host) {
			return "", ca.Errorf(ca.NotGranted, "%.80q is not a host of %s", requested, r.name).
				WithHint("choose from %s", strings.Join(r.hosts, ", "))
		}
		return host, nil
	}
	if i := slices.IndexFunc(r.hosts, func(host string) bool { return !isPattern(host) }); i >= 0 {
		return r.hosts[i], nil
	}
	if len(r.hosts) > 0 {
		return "", ca.Errorf(ca.NotGranted, "%s has only host patterns, and so no default host", r.name).
			WithHint("name a host within %s", strings.Join(r.hosts, ", "))
	}
	return "", ca.Errorf(ca.ServerUnreachable, "the policy does not say where %s is", r.name).
		WithHint("an operator must add its `hosts`")
}

func (r *route) address(host string) string { return net.JoinHostPort(host, r.port) }
