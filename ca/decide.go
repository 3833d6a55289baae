package ca

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/internal/suggest"
)

// A permit is a decision to issue. Only decide makes one, and nothing is signed
// without it.
type permit struct {
	session     *Session
	destination *Destination
	grant       *Grant
	authority   *authority
	root        *root

	now, expiresAt time.Time
	shortenedBy    string
}

// decide judges a request by the caller's view. It also returns the name of the
// rule that decided, which is for the ledger and not for the agent.
func decide(caller *Caller, req *Request) (p *permit, rule string, err error) {
	s, v := caller.Session, caller.view
	grant, denial := v.policy.match(s.Agent, req.Destination)
	if denial != nil {
		rule = denial.Name
	}
	if grant == nil {
		// One answer for denied, not granted and not there.
		return nil, rule, Errorf(NotGranted, "%s has no grant for %.63q", s.Agent, req.Destination).
			WithHint("`mayfly destinations` lists what this session may ask for")
	}
	if err := blocked(v.blocks, s.Agent, req.Destination); err != nil {
		return nil, grant.Name, err
	}
	if req.TTL != 0 && req.TTL < MinTTL {
		return nil, grant.Name, Errorf(BadRequest, "a lifetime of %s is too short", req.TTL).WithHint("ask for %s or more", MinTTL)
	}

	p = &permit{session: s, destination: v.policy.Destinations[req.Destination], grant: grant, authority: v.clients(req.Destination), now: caller.now}
	if p.authority == nil {
		return nil, grant.Name, errConflict
	}
	p.root = p.authority.active
	p.expiresAt = p.now.Add(min(cmp.Or(req.TTL, grant.TTL), grant.TTL))
	if req.TTL > grant.TTL {
		p.shortenedBy = "grant"
	}
	if s.ExpiresAt.Before(p.expiresAt) {
		p.expiresAt, p.shortenedBy = s.ExpiresAt, "session"
	}
	// Certificates count in whole seconds.
	if p.expiresAt = p.expiresAt.UTC().Truncate(time.Second); p.expiresAt.Sub(p.now) < time.Second {
		return nil, grant.Name, s.expired()
	}
	return p, grant.Name, nil
}

// An Access is a destination with the grant by which a session may reach it.
type Access struct {
	Destination *Destination
	Grant       *Grant
}

// Destinations returns what an agent may ask for, by name.
func (c *CA) Destinations(caller *Caller) []Access {
	var list []Access
	policy := caller.view.policy
	for _, name := range slices.Sorted(maps.Keys(policy.Destinations)) {
		if grant, _ := policy.match(caller.Session.Agent, name); grant != nil && blocked(caller.view.blocks, caller.Session.Agent, name) == nil {
			list = append(list, Access{policy.Destinations[name], grant})
		}
	}
	return list
}

// destination looks one up for an operator, who may be told which there are.
func (v *view) destination(name string) (*Destination, error) {
	if d := v.policy.Destinations[name]; d != nil {
		return d, nil
	}
	return nil, v.notInPolicy("destination", name, slices.Collect(maps.Keys(v.policy.Destinations)))
}

func (v *view) notInPolicy(what, name string, known []string) error {
	if v.Policy == 0 {
		return errNoPolicy()
	}
	return Errorf(NotFound, "the policy has no %s %.63q", what, name).WithHint("%s", suggest.From(name, known))
}

func errNoPolicy() *Error {
	return Errorf(NoPolicy, "no policy was applied yet, so every request is refused").WithHint("run `mayfly policy apply FILE`")
}
