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

// What a destination speaks.
const (
	overHTTP     = "http"
	overPostgres = "postgres"
	overTCP      = "tcp"
	overSSH      = "ssh"
)

var defaultPorts = map[string]int32{overHTTP: 443, overTCP: 443, overPostgres: 5432, overSSH: 22}

// A route is the way to one destination, as of one standing.
type route struct {
	*pb.Access

	name, protocol, port string
	kind                 pki.Kind
	hosts                []string

	// These are made at first use, as a session uses few of the destinations that it may.
	trust     func() *trust
	tokenPool func() *http.Transport // for requests with a JWT, whichever it is
}

func newRoute(access *pb.Access) *route {
	d := access.GetDestination()
	r := &route{Access: access, name: d.GetName(), protocol: cmp.Or(d.GetProtocol(), overSSH), kind: pki.Kind(d.GetKind()), hosts: d.GetHosts()}
	r.port = strconv.Itoa(int(cmp.Or(d.GetPort(), defaultPorts[r.protocol])))
	r.trust = sync.OnceValue(func() *trust { return parseTrust(r.kind, access.GetHostTrust()) })
	r.tokenPool = sync.OnceValue(func() *http.Transport { return r.newPool(nil) })
	return r
}

func isPattern(host string) bool { return strings.HasPrefix(host, "*.") }

// patternOf returns the pattern that covers a name, or "". A star is one whole label.
func patternOf(host string) string {
	label, rest, _ := strings.Cut(host, ".")
	if _, err := netip.ParseAddr(host); err == nil || label == "*" || rest == "" {
		return ""
	}
	return "*." + rest
}

// pickHost returns the host that was asked for if it is the destination's, or for "" the first.
func (r *route) pickHost(asked string) (string, error) {
	if asked != "" {
		host, err := protocol.ParseHost(asked)
		if err != nil || isPattern(host) || !slices.Contains(r.hosts, host) && !slices.Contains(r.hosts, patternOf(host)) {
			return "", ca.Errorf(ca.NotGranted, "%.80q is not a host of %s", asked, r.name).WithHint("choose from %s", strings.Join(r.hosts, ", "))
		}
		return host, nil
	}
	if i := slices.IndexFunc(r.hosts, func(host string) bool { return !isPattern(host) }); i >= 0 {
		return r.hosts[i], nil
	}
	if len(r.hosts) > 0 {
		return "", ca.Errorf(ca.NotGranted, "%s has no one address", r.name).WithHint("name a host within %s", strings.Join(r.hosts, ", "))
	}
	return "", ca.Errorf(ca.ServerUnreachable, "the policy does not say where %s is", r.name).WithHint("an operator must add its `hosts`")
}

func (r *route) address(host string) string { return net.JoinHostPort(host, r.port) }
