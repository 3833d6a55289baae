package ca

import (
	"context"
	"fmt"
	"time"
)

// A Request is an agent's proposal.
type Request struct {
	Destination string
	PublicKey   []byte        // see [ParsePublicKey]; a JWT has no use for one
	CSR         []byte        // in place of PublicKey; see [ParseCSR]
	TTL         time.Duration // to get less than the grant allows
}

// A Credential is a certificate or a token that is in the ledger.
type Credential struct {
	Kind        Kind
	Chain       [][]byte // for X509: the leaf, then its issuer unless the root signed it
	SSH         []byte   // for SSH: the certificate in wire format
	JWT         string   // for JWT
	Serial      string   // decimal for SSH, and otherwise hex
	IssuedAt    time.Time
	ExpiresAt   time.Time
	ShortenedBy string // "grant", "session" or "issuer", if one cut the lifetime
	Generation  int    // of the root that it leads to
	// HostTrust is what to check the destination's servers against, once a guard
	// has had them certified: PEM roots, or lines for known_hosts.
	HostTrust string

	login string
}

// Issue is the one path by which a credential reaches an agent: decide, sign,
// commit, reply.
func (c *CA) Issue(ctx context.Context, caller *Caller, req *Request) (*Credential, error) {
	if caller.Role != RoleAgent {
		return nil, c.Forbid(ctx, caller, "Issue")
	}
	record := caller.record("issue", Issued)
	if ValidName(req.Destination) {
		record.Destination = req.Destination
	}

	p, rule, err := decide(caller, req)
	record.Rule = rule
	var key PublicKey
	if err == nil && p.destination.Kind != JWT {
		key, err = req.key(caller)
	}
	if ReasonOf(err) == Conflict {
		return nil, err
	} else if err != nil {
		return nil, c.refuse(ctx, caller, record, err)
	}

	cred, err := c.sign(ctx, p, key)
	if err != nil {
		return nil, err
	}
	cred.HostTrust = caller.view.hostTrust(p.destination)
	return c.release(ctx, caller, p.root, key, cred, record)
}

// release returns a credential once its record is durable. Signing held no
// lock, so the commit asks again whether the caller, the policy and the root
// still stand. If not, or if it fails, the credential is dropped here.
func (c *CA) release(ctx context.Context, caller *Caller, r *root, key PublicKey, cred *Credential, record Record) (*Credential, error) {
	cred.Generation = r.number
	record.Kind, record.Serial, record.Login, record.ExpiresAt = cred.Kind, cred.Serial, cred.login, cred.ExpiresAt
	if record.Generation = r.number; key.der != nil {
		record.Key = key.Fingerprint()
	}
	covered := r.covered.Load()
	err := c.commitAs(ctx, caller, func(t *tx) error {
		if err := t.recheckRoots(caller.view, record.Destination); err != nil {
			return err
		}
		t.record(record)
		if cred.ExpiresAt.Unix() <= covered {
			return nil
		}
		return t.Cover(t.ctx, r.authority, r.number, cred.ExpiresAt)
	})
	if err != nil {
		return nil, err
	}
	r.covered.CompareAndSwap(covered, max(covered, cred.ExpiresAt.Unix()))
	return cred, nil
}

// key returns the one thing that a credential takes from the request.
func (r *Request) key(caller *Caller) (key PublicKey, err error) {
	switch {
	case (len(r.CSR) == 0) == (len(r.PublicKey) == 0):
		return key, Errorf(BadKey, "the request must bring one key").WithHint("send either a public key or a CSR")
	case len(r.CSR) > 0:
		key, err = ParseCSR(r.CSR)
	default:
		key, err = ParsePublicKey(r.PublicKey)
	}
	// The CA knows callers by key, so a credential for this one would open the CA too.
	if err == nil && key.Fingerprint() == caller.Key {
		return key, Errorf(BadKey, "this is the session's own key").WithHint("make a new key for each certificate")
	}
	return key, err
}

func (c *CA) sign(ctx context.Context, p *permit, key PublicKey) (*Credential, error) {
	switch p.destination.Kind {
	case X509:
		return c.signX509(ctx, p, key)
	case SSH:
		return c.signSSH(ctx, p, key)
	case JWT:
		return c.signJWT(ctx, p)
	default:
		return nil, fmt.Errorf("destination %s has the unknown kind %q", p.destination.Name, p.destination.Kind)
	}
}

// credential starts the credential that p permits.
func (p *permit) credential() *Credential {
	return &Credential{
		Kind: p.destination.Kind, IssuedAt: p.now, ExpiresAt: p.expiresAt, ShortenedBy: p.shortenedBy,
		login: p.grant.LoginFor(p.session.Agent),
	}
}

func (c *Credential) shorten(to time.Time, by string) {
	if to.Before(c.ExpiresAt) {
		c.ExpiresAt, c.ShortenedBy = to, by
	}
}
