package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// A Request is what an agent asks for. Nothing in it is trusted.
type Request struct {
	Destination string
	PublicKey   []byte        // see [pki.ParsePublicKey]; a JWT needs none
	CSR         []byte        // in place of PublicKey; see [pki.ParseCSR]
	TTL         time.Duration // to get a shorter life than the grant allows
	Why         string
	Params      map[string]string
	// Approval is the id of the approval that an earlier try asked for, if any.
	// If it is set and that approval can no longer be used, the request fails instead of asking for a new one.
	Approval string
	// Attempt is an idempotency key, which the caller repeats after a lost reply. It has an effect only if the grant
	// has a quota or needs approval; see [IdempotencyRecord].
	Attempt string
}

// A Credential is a certificate or a token that is in the ledger.
type Credential struct {
	pki.Signed
	Kind        pki.Kind
	IssuedAt    time.Time
	ShortenedBy string // what cut the lifetime, if anything did
	Rationed    bool   // see [policy.Grant.Rationed]
	SingleUse   bool   // it had a one-time approval, or its grant has both a quota and parameters
	Generation  int    // of its root
	// HostTrust is what to verify the destination's servers against: PEM roots, or lines for known_hosts.
	// It is "" if the CA knows of nothing.
	HostTrust string

	login string
}

// Issue is the one path by which a credential reaches an agent: decide, sign, commit, reply.
func (c *CA) Issue(ctx context.Context, caller *Caller, request *Request) (*Credential, error) {
	if err := c.requireRole(ctx, caller, "Issue", policy.RoleAgent); err != nil {
		return nil, err
	}
	req := evaluate(caller, request)
	// Hanging up must not keep a refusal out of the ledger, nor disarm a tripwire.
	p, err := req.decide(context.WithoutCancel(ctx), c.store)
	if err != nil {
		return nil, c.commitUnpermitted(ctx, req, err)
	}
	if p.replayOf != nil {
		return c.replay(ctx, req, p)
	}
	record := c.newIssueRecord(req)
	addPermit(&record, p)
	if err := c.chargeBytes(caller, &record); err != nil {
		return nil, err
	}
	if p.serial, p.serialBlock, err = c.nextSerial(ctx, caller, p.destination); err != nil {
		return nil, err
	}
	cred, err := c.sign(ctx, p)
	if err != nil {
		return nil, err
	}
	cred.HostTrust = caller.snapshot.hostTrust(p.destination)
	finishIssue := func(t *txn) error { return c.finishIssue(t, req, p, cred) }
	if err := c.commitCredential(ctx, caller, p.root, p.key, cred, record, finishIssue); err != nil {
		return nil, err
	}
	p.serialBlock.stored.Store(true)
	return cred, nil
}

// newIssueRecord starts the record of a request, whether it is then granted or refused.
func (c *CA) newIssueRecord(req *issueRequest) ledger.Record {
	r := req.caller.newRecord(ledger.EventIssue, ledger.Issued)
	if req.Policy.Destinations[req.Destination] != nil {
		r.Destination = req.Destination
	} else {
		c.addRedacted(&r, "destination.", req.Destination) // A name that the agent made up could be a secret.
	}
	if req.Grant != nil {
		r.Rule = req.Grant.Name
	}
	if req.From.IsValid() {
		r.From = req.From.String()
	}
	c.addOverridden(&r, req.Evaluation)
	return r
}

// addPermit adds what the policy allowed, and who approved it.
func addPermit(r *ledger.Record, p *permit) {
	addAllowed(r, p.Evaluation)
	if p.approval == nil {
		return
	}
	r.AddDetails("approval", p.approval.ID, "approved_by", p.approval.DecidedBy)
	if p.Why != p.approval.Why {
		r.AddDetails("approved_why", p.approval.Why)
	}
}

// commitCredential returns nil once a credential's record is durable. After an error, the credential must be dropped.
// No lock was held for signing, so the commit first checks again that the caller, the policy and the root are
// unchanged. It then runs finish, which has the checks and writes that only an agent's credential needs.
func (c *CA) commitCredential(
	ctx context.Context, caller *Caller, root *loadedRoot, key pki.PublicKey,
	cred *Credential, record ledger.Record, finish func(*txn) error,
) error {
	cred.Generation = root.number
	record.Generation = root.number
	record.Kind = cred.Kind
	record.Serial = cred.Serial
	record.Login = cred.login
	record.ExpiresAt = cred.ExpiresAt
	if key.DER() != nil {
		record.Key = key.Fingerprint()
	}
	storedExpiry := root.storedExpiry.Load()
	err := c.commitAs(ctx, caller, func(t *txn) error {
		if err := t.recheckRoots(caller.snapshot, record.Destination); err != nil {
			return err
		}
		if err := finish(t); err != nil {
			return err
		}
		t.record(record)
		// A rotation must know when the root's last credential expires. Most credentials do not move that time.
		if cred.ExpiresAt.Unix() <= storedExpiry {
			return nil
		}
		return t.write().RaiseLastExpiry(t.ctx, root.authority, root.number, cred.ExpiresAt)
	})
	if err != nil {
		return err
	}
	root.storedExpiry.CompareAndSwap(storedExpiry, max(storedExpiry, cred.ExpiresAt.Unix()))
	return nil
}

// finishIssue runs inside the commit. It checks that the serial was not revoked meanwhile, decides again if the trail
// matters, and then stores the pinned parameters, the ranges of the serial and the trail's new entry.
func (c *CA) finishIssue(t *txn, req *issueRequest, p *permit, cred *Credential) error {
	if err := t.checkSerial(req.caller.snapshot, p); err != nil {
		return err
	}
	if req.NeedsTrail() {
		if err := c.decideAgain(t, req, p, cred); err != nil {
			return err
		}
	}
	for i, param := range p.Grant.Params {
		if !param.Pin {
			continue
		}
		if err := t.write().PinParam(t.ctx, p.session.Seq, param.Name, p.Values[i].Text); err != nil {
			return err
		}
	}
	if err := t.saveSerialRanges(p); err != nil {
		return err
	}
	entry := policy.TrailEntry{
		Destination: p.Destination, Rule: p.Grant.Name, Count: 1, Last: t.now, Until: cred.ExpiresAt,
	}
	return t.write().AddTrailEntry(t.ctx, p.session.Seq, entry)
}

// decideAgain repeats a decision that depends on the trail, now that no other request of the session can come between.
// It then uses up the approval, if there is one.
func (c *CA) decideAgain(t *txn, req *issueRequest, p *permit, cred *Credential) error {
	again, err := req.decide(t.ctx, t)
	if err != nil {
		return c.recordUnpermitted(t, req, err)
	}
	if again.replayOf != nil {
		return errConflict // An earlier try of this attempt has committed meanwhile.
	}
	if err := t.useApproval(p.approval, again.approval); err != nil {
		return err
	}
	return t.saveIdempotencyRecord(req, p, cred)
}
