package ca

import (
	"bytes"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

// A Purpose says whom an authority certifies.
type Purpose string

// The purposes.
const (
	ForCA      Purpose = "ca"      // the CA's own TLS listener
	ForClients Purpose = "clients" // the agents that reach one destination
	ForHosts   Purpose = "hosts"   // the servers of one destination, once a guard asks
)

// An Authority is the root keys of one purpose, in generations.
type Authority struct {
	ID          string // random, so a destination that comes back gets new roots
	Purpose     Purpose
	Destination string
	Kind        Kind
	Removed     bool
	Driven      bool         // the CA takes the next steps of its rotation by itself
	Stamp       string       // random, and new with each change
	Generations []Generation // oldest first
}

// A Generation is one root of an authority.
type Generation struct {
	Number      int
	State       State
	Since       time.Time // when it entered that state
	CreatedAt   time.Time
	Key         Key
	Certificate []byte // self-signed, for the kind X509
	// LastExpiry is that of the longest-lived credential under it. The store
	// keeps it current; a view has it only for a root that signs no more.
	LastExpiry time.Time
	KnownAt    time.Time // for hosts and JWTs: when all who need to will have heard of it
}

type authorityName struct {
	purpose     Purpose
	destination string
}

func (a *Authority) name() authorityName { return authorityName{a.Purpose, a.Destination} }

func (a *Authority) String() string {
	switch a.Purpose {
	case ForCA:
		return "the CA's own TLS"
	case ForHosts:
		return a.Destination + "'s hosts"
	default:
		return a.Destination
	}
}

// ExpiresAt returns when the root's certificate does. A root for SSH or JWTs has none, and never expires.
func (g *Generation) ExpiresAt() time.Time {
	if cert, err := x509.ParseCertificate(g.Certificate); err == nil {
		return cert.NotAfter
	}
	return time.Time{}
}

// An authority is an Authority ready for use.
type authority struct {
	*Authority
	active  *root
	trusted []*root // what verifiers must hold, oldest first
}

// A root is a generation ready for use. It passes from view to view, with what
// was learnt and made for it.
type root struct {
	authority string
	number    int
	key       Key
	cert      *x509.Certificate // for X509
	keyID     string            // for JWT
	text      string            // its part of a trust file

	checked atomic.Pointer[verdict]
	issuer  atomic.Pointer[issuer]
	covered atomic.Int64 // a Unix time that the stored LastExpiry is known to have reached
}

// A verdict is what the key holder last said of a root's key.
type verdict struct {
	at  time.Time
	err error
}

func loadAuthority(stored *Authority, old *authority) (*authority, error) {
	a := &authority{Authority: stored}
	for _, g := range stored.Generations {
		if g.State == Retired {
			continue
		}
		r, err := old.rootFor(stored, g)
		if err != nil {
			return nil, fmt.Errorf("generation %d of %s: %w", g.Number, stored, err)
		}
		a.trusted = append(a.trusted, r)
		if g.State == Active {
			a.active = r
		}
	}
	if a.active == nil {
		return nil, fmt.Errorf("%s has no active root", stored)
	}
	return a, nil
}

// rootFor returns the root that a, which may be nil, has for g, or a new one.
func (a *authority) rootFor(stored *Authority, g Generation) (r *root, err error) {
	if a != nil {
		for _, r := range a.trusted {
			if r.key.Name == g.Key.Name {
				return r, nil
			}
		}
	}
	r = &root{authority: stored.ID, number: g.Number, key: g.Key}
	if stored.Kind == JWT {
		return r, r.asJWK()
	}
	if stored.Kind == SSH {
		key, err := ssh.NewPublicKey(g.Key.Public)
		if err == nil {
			r.text = fmt.Sprintf("%s mayfly:%s:%s:%d\n", bytes.TrimSpace(ssh.MarshalAuthorizedKey(key)), stored.Destination, stored.Purpose, g.Number)
		}
		return r, err
	}
	r.text = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: g.Certificate}))
	r.cert, err = x509.ParseCertificate(g.Certificate)
	return r, err
}

// trustFile returns the trusted roots as a verifier reads them.
func (a *authority) trustFile() (text string) {
	if a.Kind == JWT {
		return a.jwks()
	}
	for _, r := range a.trusted {
		text += r.text
	}
	return text
}

func (a *authority) roots() (list []Root) {
	for _, r := range a.trusted {
		list = append(list, Root{r.number, r.text})
	}
	return list
}

// generation returns the number of the root that signs, or 0 if a is nil.
func (a *authority) generation() int {
	if a == nil {
		return 0
	}
	return a.active.number
}

// newAuthority makes an authority with its first root. Until it is committed,
// a crash leaves only a key that nothing names or trusts.
func (c *CA) newAuthority(ctx context.Context, purpose Purpose, destination string, kind Kind, now time.Time) (*Authority, error) {
	a := &Authority{ID: newID(), Purpose: purpose, Destination: destination, Kind: kind}
	g, err := c.newGeneration(ctx, a, now)
	g.State = Active
	a.Generations = []Generation{g}
	return a, err
}

// newGeneration makes the next root of a, and does not add it.
func (c *CA) newGeneration(ctx context.Context, a *Authority, now time.Time) (g Generation, err error) {
	g = Generation{Number: len(a.Generations) + 1, CreatedAt: now, Since: now}
	alg := P256
	if a.Kind == SSH {
		alg = Ed25519
	}
	// Transit answers "create" for a key that exists as if it had made it, so
	// the name must be one that nobody could have taken.
	name := strings.TrimRight(string(a.Purpose)+"-"+a.Destination, "-") + "-" + newID()
	if g.Key, err = c.keys.Create(ctx, name, alg); err != nil {
		return g, err
	}
	if a.Kind == X509 {
		g.Certificate, err = selfSign(a, g.Number, heldKey{ctx, c.keys, g.Key}, now)
	}
	return g, err
}

// putAuthority stores a changed authority, with the record of the change.
func (t *tx) putAuthority(a *Authority, caller, event string, g *Generation) error {
	t.head.Roots++
	a.Stamp = newID()
	t.record(Record{
		Event: event, Outcome: Changed, Caller: caller, Destination: a.Destination, Kind: a.Kind, Generation: g.Number,
		Details: map[string]string{"purpose": string(a.Purpose), "key_name": g.Key.Name},
	})
	return t.PutAuthority(t.ctx, a)
}

// signer returns the root's key, unless its holder has been found not to keep it safe.
func (c *CA) signer(ctx context.Context, r *root) (crypto.Signer, error) {
	v := r.checked.Load()
	if v == nil || ReasonOf(v.err) == KeysUnavailable {
		v = c.check(ctx, r)
	}
	return heldKey{ctx, c.keys, r.key}, v.err
}

// check asks the holder about a root's key. No answer does not clear a key that
// was found unsafe.
func (c *CA) check(ctx context.Context, r *root) *verdict {
	v := &verdict{at: c.now(), err: c.keys.Check(ctx, r.key)}
	if v.err != nil && r.unsafe() != nil {
		v.err = r.unsafe()
	}
	r.checked.Store(v)
	return v
}

// unsafe returns an error if the root's key is known to be able to leave its holder.
func (r *root) unsafe() error {
	if v := r.checked.Load(); v != nil && ReasonOf(v.err) == RootUnsafe {
		return v.err
	}
	return nil
}

// Trust is what the two sides of a destination check each other against.
type Trust struct {
	Destination *Destination
	Clients     string   // the content of the file that its servers must trust
	Hosts       string   // see [Credential]
	Logins      []string // that the policy grants there, with * for a parameter
	Issuer      string   // of its JWTs
}

// Trust returns a destination's roots.
func (c *CA) Trust(caller *Caller, destination string) (*Trust, error) {
	v := caller.view
	a, err := v.authority(ForClients, destination)
	if err != nil {
		return nil, err
	}
	d := v.policy.Destinations[destination]
	t := &Trust{Destination: d, Clients: a.trustFile(), Hosts: v.hostTrust(d), Logins: v.policy.logins(destination)}
	if d.Kind == JWT {
		t.Issuer = c.jwtIssuer(a)
	}
	return t, nil
}

// logins returns those that are granted at a destination, with * for a parameter.
func (p *Policy) logins(destination string) []string {
	logins := Set{}
	for _, g := range p.Grants {
		if g.What[destination] && g.Login != nil {
			logins[g.Login.fill(func(string) string { return "*" })] = true
		}
	}
	return logins.Sorted()
}
