package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
)

// A issueRequest is a request with the policy's ruling on it.
type issueRequest struct {
	*policy.Evaluation

	caller   *Caller
	ttl      time.Duration
	awaited  string // the approval that it came to collect, if any
	attempt  string
	parseKey func() (pki.PublicKey, error) // once, and only for a request that the policy allows
}

// A permit is a decision to issue. Only decide makes one, and nothing is signed
// without it.
type permit struct {
	*policy.Evaluation

	session     *Session
	destination *policy.Destination
	authority   *loadedAuthority
	root        *loadedRoot
	key         pki.PublicKey      // unless it is for a JWT
	approval    *Approval          // if the grant takes one
	replayOf    *IdempotencyRecord // if this very request was granted before
	serial      string             // once it is to be signed
	block       *block             // that the serial is in

	expiresAt   time.Time
	shortenedBy string
}

// decide judges a proposal by the caller's view, and by what the store holds of
// the session if that matters. It writes nothing.
func (pr *issueRequest) decide(ctx context.Context, store Reader) (p *permit, err error) {
	s, v, trail := pr.caller.Session, pr.caller.snapshot, &policy.Trail{}
	if pr.NeedsTrail() {
		if trail, err = store.Trail(ctx, s.Seq); err != nil {
			return nil, storeError(err)
		}
	}
	var receipt *IdempotencyRecord
	if id := pr.idempotencyKey(); id != "" {
		if receipt, err = store.IdempotencyRecord(ctx, id, pr.At); err != nil {
			return nil, storeError(err)
		}
	}
	// The quota is the last thing that can refuse, and a receipt has been counted.
	if o := pr.CheckTrail(trail); o != nil && (receipt == nil || o.ToAgent.Reason != ca.QuotaSpent) {
		return nil, o
	}
	if err := checkNotBlocked(v.blocks, s.Agent, pr.Destination); err != nil {
		return nil, err
	}
	if pr.ttl != 0 && pr.ttl < policy.MinTTL {
		return nil, ca.Errorf(ca.BadRequest, "a lifetime of %s is too short", pr.ttl).WithHint("ask for %s or more", policy.MinTTL)
	}

	p = &permit{Evaluation: pr.Evaluation, session: s, replayOf: receipt, destination: v.policy.Destinations[pr.Destination], authority: v.clients(pr.Destination)}
	if p.authority == nil {
		return nil, errConflict
	}
	p.root = p.authority.active
	if p.destination.Kind.Traits().NeedsKey {
		if p.key, err = pr.parseKey(); err != nil {
			return nil, err
		}
	}
	p.expiresAt = p.At.Add(min(cmp.Or(pr.ttl, p.Grant.TTL), p.Grant.TTL))
	if pr.ttl > p.Grant.TTL {
		p.shortenedBy = "grant"
	}
	if !p.endBy(s.ExpiresAt, "session") {
		return nil, s.expired()
	}
	if !p.endBy(p.Grant.When.Closes(p.At, p.expiresAt), "time window") {
		return nil, p.OutsideWindow(p.Grant)
	}
	// Last, so that nobody is asked about what would be refused anyway.
	if p.Grant.Confirm != nil && receipt == nil {
		if p.approval, err = pr.findApproval(ctx, store); err != nil {
			return nil, err
		} else if p.approval.Period {
			p.endBy(p.approval.ExpiresAt, "approval")
		}
	}
	return p, nil
}

// endBy keeps the credential from outliving limit, and reports whether it has any life left.
func (p *permit) endBy(limit time.Time, what string) bool {
	if limit.Before(p.expiresAt) {
		p.expiresAt, p.shortenedBy = limit, what
	}
	p.expiresAt = p.expiresAt.UTC().Truncate(time.Second) // Certificates count in whole seconds.
	return p.expiresAt.Sub(p.At) >= time.Second
}
