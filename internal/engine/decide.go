package engine

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
)

// A requestReader has what the store knows of a session's earlier requests.
type requestReader interface {
	// Trail takes a session's Seq, and never returns nil.
	Trail(ctx context.Context, session int64) (*policy.Trail, error)
	// Approvals returns the approvals that match.
	Approvals(ctx context.Context, f ApprovalFilter) ([]*Approval, error)
	// IdempotencyRecord returns the record with that id, if its credential is valid at now.
	IdempotencyRecord(ctx context.Context, id string, now time.Time) (*IdempotencyRecord, error)
}

type requestWriter interface {
	// AddTrailEntry adds to the trail of the session with that Seq.
	AddTrailEntry(ctx context.Context, session int64, entry policy.TrailEntry) error
	// PinParam stores a parameter's value, unless the session already has one.
	PinParam(ctx context.Context, session int64, name, value string) error
	PutSerialRange(ctx context.Context, r SerialRange) error
	PutIdempotencyRecord(ctx context.Context, id string, r *IdempotencyRecord) error
	PutApproval(ctx context.Context, a *Approval) error
	MarkAnnounced(ctx context.Context, approval string) error
}

// An issueRequest is an agent's request, with the policy's evaluation of it.
type issueRequest struct {
	*policy.Evaluation

	caller   *Caller
	ttl      time.Duration
	awaited  string // the id of the approval that it came to collect, if any
	attempt  string
	parseKey func() (pki.PublicKey, error) // runs once, and only for a request that the policy allows
}

// A permit is a decision to issue. Only [issueRequest.decide] makes one, and signing requires one.
type permit struct {
	*policy.Evaluation

	session     *Session
	destination *policy.Destination
	authority   *loadedAuthority
	root        *loadedRoot
	key         pki.PublicKey      // if the kind needs one
	approval    *Approval          // if the grant needs one
	replayOf    *IdempotencyRecord // if this same attempt was granted before

	expiresAt   time.Time
	shortenedBy string

	// These are set just before signing.
	serial      string
	serialBlock *serialBlock
}

// evaluate runs the policy's expressions. They run only here, and so never while the ledger is locked.
func evaluate(caller *Caller, r *Request) *issueRequest {
	input := &policy.Input{
		Session: caller.Session.forPolicy(), Destination: r.Destination, At: caller.now, From: caller.from,
		Why: r.Why, Params: r.Params,
	}
	return &issueRequest{
		Evaluation: caller.snapshot.policy.Evaluate(input),
		caller:     caller,
		ttl:        r.TTL,
		awaited:    r.Approval,
		attempt:    r.Attempt,
		parseKey:   sync.OnceValues(func() (pki.PublicKey, error) { return r.parseKey(caller) }),
	}
}

// parseKey returns the key to certify. Nothing else of a CSR is used.
func (r *Request) parseKey(caller *Caller) (key pki.PublicKey, err error) {
	switch {
	case (len(r.CSR) == 0) == (len(r.PublicKey) == 0):
		return key, ca.Errorf(ca.BadKey, "the request must bring one key").WithHint("send either a public key or a CSR")
	case len(r.CSR) > 0:
		key, err = pki.ParseCSR(r.CSR)
	default:
		key, err = pki.ParsePublicKey(r.PublicKey)
	}
	// The CA knows callers by their keys, so a credential for the caller's own key would open the CA too.
	if err == nil && key.Fingerprint() == caller.Key {
		return key, ca.Errorf(ca.BadKey, "this is the session's own key").
			WithHint("make a new key for each certificate")
	}
	return key, err
}

// decide gets the policy's decision, and then checks the blocks, the key, the lifetime and the approval.
// It writes nothing.
func (req *issueRequest) decide(ctx context.Context, store requestReader) (*permit, error) {
	session := req.caller.Session
	snap := req.caller.snapshot
	replayOf, err := req.checkPolicy(ctx, store)
	if err != nil {
		return nil, err
	}
	if err := snap.blocks.check(session.Agent, req.Destination); err != nil {
		return nil, err
	}
	if req.ttl != 0 && req.ttl < policy.MinTTL {
		return nil, ca.Errorf(ca.BadRequest, "a lifetime of %s is too short", req.ttl).
			WithHint("ask for %s or more", policy.MinTTL)
	}
	destination := snap.policy.Destinations[req.Destination]
	if !destination.Kind.Traits().HasRoot() {
		const problem = "%s is of kind %s, which has no credentials"
		return nil, ca.Errorf(ca.BadRequest, problem, destination.Name, destination.Kind).
			WithHint("ask for another destination")
	}
	authority := snap.clientAuthority(req.Destination)
	if authority == nil {
		return nil, errConflict // The destination is being added or removed.
	}
	p := &permit{
		Evaluation: req.Evaluation, session: session, destination: destination,
		authority: authority, root: authority.active, replayOf: replayOf,
	}
	if authority.profile.Traits().NeedsKey {
		if p.key, err = req.parseKey(); err != nil {
			return nil, err
		}
	}
	if err := p.setExpiry(req.ttl); err != nil {
		return nil, err
	}
	// The approval comes last, so that nobody is asked about a request that would be refused anyway.
	if p.Grant.Confirm != nil && replayOf == nil {
		if p.approval, err = req.findApproval(ctx, store); err != nil {
			return nil, err
		}
		if p.approval.Period {
			p.limitExpiry(p.approval.ExpiresAt, "approval")
		}
	}
	return p, nil
}

// checkPolicy fails if the policy refuses the request. If the attempt was granted before, it returns that record.
func (req *issueRequest) checkPolicy(
	ctx context.Context, store requestReader,
) (replayOf *IdempotencyRecord, err error) {
	trail := &policy.Trail{}
	if req.NeedsTrail() {
		if trail, err = store.Trail(ctx, req.caller.Session.Seq); err != nil {
			return nil, storeError(err)
		}
	}
	if id := req.idempotencyKey(); id != "" {
		if replayOf, err = store.IdempotencyRecord(ctx, id, req.At); err != nil {
			return nil, storeError(err)
		}
	}
	refusal := req.Decide(trail)
	if refusal == nil {
		return replayOf, nil
	}
	// A retry has already used its quota, so ignore a quota refusal. This relies on the quota being checked last.
	if replayOf != nil && refusal.ToAgent.Reason == ca.QuotaSpent {
		return replayOf, nil
	}
	return nil, refusal
}

// setExpiry takes the lifetime that was asked for, or 0 for the grant's.
// The credential also ends with its session and with the grant's time window.
func (p *permit) setExpiry(ttl time.Duration) error {
	p.expiresAt = p.At.Add(min(cmp.Or(ttl, p.Grant.TTL), p.Grant.TTL))
	if ttl > p.Grant.TTL {
		p.shortenedBy = "grant"
	}
	if !p.limitExpiry(p.session.ExpiresAt, "session") {
		return p.session.errExpired()
	}
	if !p.limitExpiry(p.Grant.When.Closes(p.At, p.expiresAt), "time window") {
		return p.OutsideWindow(p.Grant)
	}
	return nil
}

// limitExpiry keeps the credential from outliving limit, and reports whether it has any life left.
func (p *permit) limitExpiry(limit time.Time, cause string) bool {
	if limit.Before(p.expiresAt) {
		p.expiresAt = limit
		p.shortenedBy = cause
	}
	p.expiresAt = p.expiresAt.UTC().Truncate(time.Second) // Certificates count in whole seconds.
	return p.expiresAt.Sub(p.At) >= time.Second
}
