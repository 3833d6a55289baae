package broker

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// refusalTimeout is how long the broker waits for the CA's refusal, before it refuses in its own words.
const refusalTimeout = 2 * time.Second

// route returns the route to one of the session's destinations. For any other name it asks the CA for a
// credential, so that the attempt is in the ledger and fires any tripwire.
//
// A refusal that the broker words here has no hint. Each front end adds how its clients list their destinations.
func (b *Broker) route(ctx context.Context, name string) (*route, error) {
	state := b.state.Load()
	if state.ended != nil {
		return nil, state.ended
	}
	if r := state.byName[name]; r != nil {
		return r, r.unsupported
	}
	if protocol.ValidName(name) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), refusalTimeout)
		defer cancel()
		_, err := b.ca.Issue(ctx, name, nil)
		if justGranted := b.state.Load().byName[name] != nil; justGranted {
			return b.route(ctx, name)
		}
		if reason := ca.ReasonOf(err); reason.Refusal() && reason != ca.NotGranted {
			return nil, err
		}
	}
	return nil, ca.Errorf(ca.NotGranted, "%s has no grant for %.80q", state.session.GetAgent(), name)
}

// routeTo is route for a destination that must speak the given protocol. It also picks the host.
func (b *Broker) routeTo(ctx context.Context, name, host, protocol string) (*route, string, error) {
	r, err := b.route(ctx, name)
	if err != nil {
		return nil, "", err
	}
	if r.protocol != protocol {
		return nil, "", ca.Errorf(ca.NotGranted, "%s speaks %s, not %s", r.name, r.protocol, protocol)
	}
	host, err = r.pickHost(host)
	return r, host, err
}

// routeForAuthority is routeTo for the host and port of an HTTP URL. That host is either a destination's name
// or one of a destination's hosts.
func (b *Broker) routeForAuthority(ctx context.Context, authority string) (*route, string, error) {
	u := url.URL{Host: authority}
	name, port := strings.ToLower(u.Hostname()), u.Port()
	found, host := b.state.Load().routesAtHost(name)
	if found == nil {
		r, firstHost, err := b.routeTo(ctx, name, "", overHTTP)
		if err != nil {
			return nil, "", err
		}
		found, host = []*route{r}, firstHost
	}
	if port != "" && port != "80" {
		found = slices.DeleteFunc(slices.Clone(found), func(r *route) bool { return r.port != port })
	}
	switch len(found) {
	case 0:
		return nil, "", ca.Errorf(ca.NotGranted, "the policy has no port %.10s for %s", port, name).
			WithHint("leave the port out: the broker knows it")
	case 1:
		return found[0], host, nil
	default:
		return nil, "", ca.Errorf(ca.NotGranted, "%s is a host of both %s and %s", host, found[0].name, found[1].name).
			WithHint("name the destination, as in http://%s/", found[0].name)
	}
}

// routesAtHost returns the HTTP routes that have name as a host, and that host in its canonical form.
// A destination's name beats a host, and an exact host beats a pattern.
func (s *sessionState) routesAtHost(name string) ([]*route, string) {
	if s.byName[name] != nil {
		return nil, ""
	}
	host, _ := protocol.ParseHost(name)
	if exact := s.byHost[host]; exact != nil && !isPattern(host) {
		return exact, host
	}
	return s.byHost[patternOf(host)], host
}
