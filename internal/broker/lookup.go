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

// refusalTimeout is how long the CA gets to word a refusal, before the broker does.
const refusalTimeout = 2 * time.Second

const listHint = "GET http://" + OwnHost + "/destinations lists what this session may reach, and how"

// route returns the way to a destination. About any other name it asks the CA,
// so that the attempt is in the ledger and a tripwire is sprung.
func (b *Broker) route(ctx context.Context, name string) (*route, error) {
	s := b.standing.Load()
	if r := s.byName[name]; r != nil || s.over != nil {
		return r, s.over
	}
	if protocol.ValidName(name) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), refusalTimeout)
		defer cancel()
		switch _, err := b.ca.Issue(ctx, name, nil); {
		case b.standing.Load().byName[name] != nil: // It has just been granted.
			return b.route(ctx, name)
		case ca.ReasonOf(err).Refusal() && ca.ReasonOf(err) != ca.NotGranted:
			return nil, err
		}
	}
	return nil, ca.Errorf(ca.NotGranted, "%s has no grant for %.80q", s.session.GetAgent(), name).WithHint(listHint)
}

// routeTo is route for a destination that must speak a protocol. It also picks the host.
func (b *Broker) routeTo(ctx context.Context, name, host, protocol string) (*route, string, error) {
	r, err := b.route(ctx, name)
	if err != nil {
		return nil, "", err
	} else if r.protocol != protocol {
		return nil, "", ca.Errorf(ca.NotGranted, "%s speaks %s, not %s", r.name, r.protocol, protocol).WithHint(listHint)
	}
	host, err = r.pickHost(host)
	return r, host, err
}

// routeFor is routeTo for the authority of an HTTP URL, which may also be one of a destination's hosts.
func (b *Broker) routeFor(ctx context.Context, authority string) (*route, string, error) {
	s, u := b.standing.Load(), url.URL{Host: authority}
	name, port := strings.ToLower(u.Hostname()), u.Port()
	var (
		host  string
		found []*route
	)
	if s.byName[name] == nil {
		host, _ = protocol.ParseHost(name)
		if found = s.byHost[host]; found == nil || isPattern(host) {
			found = s.byHost[patternOf(host)]
		}
	}
	if found == nil {
		r, first, err := b.routeTo(ctx, name, "", overHTTP)
		if err != nil {
			return nil, "", err
		}
		found, host = []*route{r}, first
	}
	if port != "" && port != "80" {
		if found = slices.DeleteFunc(slices.Clone(found), func(r *route) bool { return r.port != port }); len(found) == 0 {
			return nil, "", ca.Errorf(ca.NotGranted, "the policy has no port %.10s for %s", port, name).WithHint("leave the port out: the broker knows it")
		}
	}
	if len(found) > 1 {
		return nil, "", ca.Errorf(ca.NotGranted, "%s is a host of both %s and %s", host, found[0].name, found[1].name).WithHint("name the destination, as in http://%s/", found[0].name)
	}
	return found[0], host, nil
}
