package engine

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// A Request is an agent's proposal.
type Request struct {
	Destination string
	PublicKey   []byte        // see [ParsePublicKey]; a JWT has no use for one
	CSR         []byte        // in place of PublicKey; see [ParseCSR]
	TTL         time.Duration // to get less than the grant allows
	Why         string
	Params      map[string]string
	// Approval is that of an earlier try, if any. With it, the request fails
	// where it would otherwise ask for a new one.
	Approval string
	// Attempt is the caller's name for this request, which it gives again after a lost reply. See [IdempotencyRecord].
	Attempt string
}

// A Credential is a certificate or a token that is in the ledger.
type Credential struct {
	pki.Signed
	Kind        pki.Kind
	IssuedAt    time.Time
	ShortenedBy string // what cut the lifetime, if anything did
	Rationed    bool   // see [Grant.Rationed]
	SingleUse   bool   // it used up a single approval, or the quota of a grant with parameters
	Generation  int    // of the root that it leads to
	// HostTrust is what to check the destination's servers against, if anything
	// is known: PEM roots, or lines for known_hosts.
	HostTrust string

	login string
}

// Issue is the one path by which a credential reaches an agent: decide, sign,
// commit, reply.
func (c *CA) Issue(ctx context.Context, caller *Caller, req *Request) (*Credential, error) {
	if err := c.requireRole(ctx, caller, "Issue", policy.RoleAgent); err != nil {
		return nil, err
	}
	pr := &issueRequest{caller: caller, ttl: req.TTL, awaited: req.Approval, attempt: req.Attempt, parseKey: sync.OnceValues(func() (pki.PublicKey, error) { return req.key(caller) })}
	pr.Evaluation = caller.snapshot.policy.Evaluate(&policy.Input{Session: caller.Session.forPolicy(), Destination: req.Destination, At: caller.now, From: caller.from, Why: req.Why, Params: req.Params})

	// Hanging up must not keep an attempt out of the ledger, nor disarm a tripwire.
	p, err := pr.decide(context.WithoutCancel(ctx), c.store)
	if err != nil {
		return nil, c.recordDenial(ctx, pr, err)
	} else if p.replayOf != nil {
		return c.replay(ctx, pr, p)
	}
	record := c.newIssueRecord(pr)
	addAllowed(&record, p.Evaluation)
	if p.approval != nil {
		record.AddDetails("approval", p.approval.ID, "approved_by", p.approval.DecidedBy)
		if p.Why != p.approval.Why {
			record.AddDetails("approved_why", p.approval.Why)
		}
	}
	if err := c.chargeBytes(caller, &record); err != nil {
		return nil, err
	}
	if p.serial, p.block, err = c.nextSerial(ctx, caller, p.destination); err != nil {
		return nil, err
	}
	cred, err := c.sign(ctx, p)
	if err != nil {
		return nil, err
	}
	cred.HostTrust = caller.snapshot.hostTrust(p.destination)
	issued, err := c.commitCredential(ctx, caller, p.root, p.key, cred, record, func(t *txn) error { return c.addToTrail(t, pr, p, cred) })
	if err == nil {
		p.block.stored.Store(true)
	}
	return issued, err
}

func (c *CA) newIssueRecord(pr *issueRequest) ledger.Record {
	r := pr.caller.record(ledger.EventIssue, ledger.Issued)
	if pr.Policy.Destinations[pr.Destination] != nil {
		r.Destination = pr.Destination
	} else {
		c.addRedacted(&r, "destination.", pr.Destination) // A name that the agent made up could be a secret.
	}
	if pr.Grant != nil {
		r.Rule = pr.Grant.Name
	}
	if pr.From.IsValid() {
		r.From = pr.From.String()
	}
	c.addOverridden(&r, pr.Evaluation)
	return r
}

// addToTrail adds a credential to the session's trail. If the decision rested on that,
// it is first made again, now that no other request can come between.
func (c *CA) addToTrail(t *txn, pr *issueRequest, p *permit, cred *Credential) error {
	if err := t.checkSerial(pr.caller.snapshot, p); err != nil {
		return err
	}
	if pr.NeedsTrail() {
		again, err := pr.decide(t.ctx, t)
		if err != nil {
			return c.recordRefusal(t, pr, err)
		} else if again.replayOf != nil {
			return errConflict // The first try got in after all.
		}
		if err := t.useApproval(p.approval, again.approval); err != nil {
			return err
		}
		if err := t.saveIdempotencyRecord(pr, p, cred); err != nil {
			return err
		}
	}
	for i, param := range p.Grant.Params {
		if param.Pin {
			if err := t.PinParam(t.ctx, p.session.Seq, param.Name, p.Values[i].Text); err != nil {
				return err
			}
		}
	}
	if err := t.saveSerialRanges(p); err != nil {
		return err
	}
	return t.AddTrailEntry(t.ctx, p.session.Seq, policy.TrailEntry{Destination: p.Destination, Rule: p.Grant.Name, Count: 1, Last: t.now, Until: cred.ExpiresAt})
}

// commitCredential returns a credential once its record is durable. Signing held no
// lock, so the commit asks again whether the caller, the policy and the root
// still stand, and then runs also. If any of that fails, the credential is dropped here.
func (c *CA) commitCredential(ctx context.Context, caller *Caller, r *loadedRoot, key pki.PublicKey, cred *Credential, record ledger.Record, also func(*txn) error) (*Credential, error) {
	cred.Generation = r.number
	record.Kind, record.Serial, record.Login, record.ExpiresAt = cred.Kind, cred.Serial, cred.login, cred.ExpiresAt
	record.Generation = r.number
	if key.DER() != nil {
		record.Key = key.Fingerprint()
	}
	covered := r.storedExpiry.Load()
	err := c.commitAs(ctx, caller, func(t *txn) error {
		if err := t.recheckRoots(caller.snapshot, record.Destination); err != nil {
			return err
		}
		if err := also(t); err != nil {
			return err
		}
		t.record(record)
		if cred.ExpiresAt.Unix() <= covered {
			return nil
		}
		return t.RaiseLastExpiry(t.ctx, r.authority, r.number, cred.ExpiresAt)
	})
	if err != nil {
		return nil, err
	}
	r.storedExpiry.CompareAndSwap(covered, max(covered, cred.ExpiresAt.Unix()))
	return cred, nil
}

// key returns the one thing that a credential takes from the request.
func (r *Request) key(caller *Caller) (key pki.PublicKey, err error) {
	switch {
	case (len(r.CSR) == 0) == (len(r.PublicKey) == 0):
		return key, ca.Errorf(ca.BadKey, "the request must bring one key").WithHint("send either a public key or a CSR")
	case len(r.CSR) > 0:
		key, err = pki.ParseCSR(r.CSR)
	default:
		key, err = pki.ParsePublicKey(r.PublicKey)
	}
	// The CA knows callers by key, so a credential for this one would open the CA too.
	if err == nil && key.Fingerprint() == caller.Key {
		return key, ca.Errorf(ca.BadKey, "this is the session's own key").WithHint("make a new key for each certificate")
	}
	return key, err
}

// sign builds the credential that p permits. It is the only place where a root's key signs for an agent.
func (c *CA) sign(ctx context.Context, p *permit) (*Credential, error) {
	by, err := c.signerFor(ctx, p)
	if err != nil {
		return nil, err
	}
	signed, err := p.authority.profile.Sign(by, c.leafOf(p))
	if err != nil {
		return nil, err
	}
	cred := p.credential()
	cred.Signed = *signed
	if signed.ExpiresAt.Before(p.expiresAt) {
		cred.ShortenedBy = "issuer"
	}
	return cred, nil
}

func (c *CA) signerFor(ctx context.Context, p *permit) (pki.Signer, error) {
	if usesIntermediate(p.destination) {
		return c.intermediateOf(ctx, p.authority, p.At)
	}
	return c.rootSigner(ctx, p.root)
}

func (c *CA) leafOf(p *permit) *pki.Leaf {
	leaf := &pki.Leaf{
		TrustDomain: c.trustDomain, Agent: p.session.Agent, Session: p.session.ID, Destination: p.destination.Name,
		Serial: p.serial, IssuedAt: p.At, ExpiresAt: p.expiresAt,
		Key: p.key, Login: p.Login,
		Command: p.Command, Extensions: p.Grant.Extensions, SourceAddress: p.Grant.SourceAddress,
		Issuer: c.jwtIssuer(p.authority), Audience: p.destination.Audience,
	}
	if len(p.Values) > 0 {
		leaf.Params = make(map[string]any, len(p.Values))
	}
	for _, value := range p.Values {
		leaf.Params[value.Name] = value.Typed
	}
	return leaf
}

// credential starts the credential that p permits.
func (p *permit) credential() *Credential {
	return &Credential{
		Kind: p.destination.Kind, IssuedAt: p.At, ShortenedBy: p.shortenedBy,
		Rationed: p.Grant.Rationed(), SingleUse: p.singleUse(), login: cmp.Or(p.Login, p.Session.Agent),
	}
}

// singleUse reports whether the credential stands for one action.
func (p *permit) singleUse() bool {
	if p.Grant.Quota > 0 && len(p.Grant.Params) > 0 {
		return true
	}
	if p.replayOf != nil {
		return p.Grant.Confirm != nil && !p.replayOf.ForPeriod
	}
	return p.approval != nil && !p.approval.Period
}
