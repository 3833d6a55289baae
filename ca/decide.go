package ca

import (
	"cmp"
	"context"
	"time"
)

// A proposal is a request with the policy's ruling on it.
type proposal struct {
	*ruling

	caller   *Caller
	ttl      time.Duration
	awaited  string // the approval that it came to collect, if any
	attempt  string
	parseKey func() (PublicKey, error) // once, and only for a request that the policy allows
}

// A permit is a decision to issue. Only decide makes one, and nothing is signed
// without it.
type permit struct {
	*ruling

	session     *Session
	destination *Destination
	authority   *authority
	root        *root
	key         PublicKey // unless it is for a JWT
	approval    *Approval // if the grant takes one
	receipt     *Receipt  // if this very request was granted before
	serial      string    // once it is to be signed
	block       *block    // that the serial is in

	expiresAt   time.Time
	shortenedBy string
}

// decide judges a proposal by the caller's view, and by what the store holds of
// the session if that matters. It writes nothing.
func (pr *proposal) decide(ctx context.Context, store Reader) (p *permit, err error) {
	s, v, trail := pr.caller.Session, pr.caller.view, &Trail{}
	if pr.needsTrail() {
		if trail, err = store.Trail(ctx, s.Seq); err != nil {
			return nil, storeError(err)
		}
	}
	var receipt *Receipt
	if id := pr.receiptID(); id != "" {
		if receipt, err = store.Receipt(ctx, id, pr.At); err != nil {
			return nil, storeError(err)
		}
	}
	// The quota is the last thing that can refuse, and a receipt has been counted.
	if o := pr.against(trail); o != nil && (receipt == nil || o.check != "quota") {
		return nil, o
	}
	if err := blocked(v.blocks, s.Agent, pr.Destination); err != nil {
		return nil, err
	}
	if pr.ttl != 0 && pr.ttl < MinTTL {
		return nil, Errorf(BadRequest, "a lifetime of %s is too short", pr.ttl).WithHint("ask for %s or more", MinTTL)
	}

	p = &permit{ruling: pr.ruling, session: s, receipt: receipt, destination: v.policy.Destinations[pr.Destination], authority: v.clients(pr.Destination)}
	if p.authority == nil {
		return nil, errConflict
	}
	p.root = p.authority.active
	if p.destination.Kind != JWT {
		if p.key, err = pr.parseKey(); err != nil {
			return nil, err
		}
	}
	p.expiresAt = p.At.Add(min(cmp.Or(pr.ttl, p.grant.TTL), p.grant.TTL))
	if pr.ttl > p.grant.TTL {
		p.shortenedBy = "grant"
	}
	if !p.endBy(s.ExpiresAt, "session") {
		return nil, s.expired()
	}
	if !p.endBy(p.grant.When.closes(p.At, p.expiresAt), "time window") {
		return nil, p.outsideWindow(p.grant)
	}
	// Last, so that nobody is asked about what would be refused anyway.
	if p.grant.Confirm != nil && receipt == nil {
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
