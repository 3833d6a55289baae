package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// An IdempotencyRecord is the credential that was issued to a request which used up a quota or an approval.
// If the reply is lost, the same attempt gets the same credential, and uses up nothing more.
// The record holds no secret. Its JSON is the stored form.
type IdempotencyRecord struct {
	Serial      string    `json:"serial"`
	Generation  int       `json:"generation"`
	ExpiresAt   time.Time `json:"expires_at"`
	ShortenedBy string    `json:"shortened_by,omitempty"`
	ForPeriod   bool      `json:"for_period,omitempty"` // it was issued under an approval for a period

	Chain  [][]byte `json:"chain,omitempty"`
	SSH    []byte   `json:"ssh,omitempty"`
	Claims []byte   `json:"claims,omitempty"` // A JWT is a secret, so only its claims are kept, and are signed again.
}

// idempotencyKey is a hash of the whole request, so that reusing an attempt gets no other credential.
// It is "" for a request that needs no record. The store keeps it, so what is hashed must not change.
func (req *issueRequest) idempotencyKey() string {
	if req.attempt == "" || req.Grant == nil || req.Invalid != nil || !req.Grant.Rationed() {
		return ""
	}
	key, _ := req.parseKey() // A JWT has no key, and a bad key is refused later.
	audience := req.Policy.Destinations[req.Destination].Audience
	parts := []string{req.Session.ID, req.attempt, req.Digest(), audience, string(key.DER())}
	return ca.Fingerprint(fmt.Appendf(nil, "%q", parts))
}

func (t *txn) saveIdempotencyRecord(req *issueRequest, p *permit, cred *Credential) error {
	id := req.idempotencyKey()
	if id == "" {
		return nil
	}
	return t.write().PutIdempotencyRecord(t.ctx, id, &IdempotencyRecord{
		Serial: cred.Serial, Generation: cred.Generation, ExpiresAt: cred.ExpiresAt, ShortenedBy: cred.ShortenedBy,
		ForPeriod: p.approval != nil && p.approval.Period,
		Chain:     cred.Chain, SSH: cred.SSH, Claims: cred.Claims,
	})
}

// replay returns the credential that the attempt got before, unless that credential has since been revoked.
func (c *CA) replay(ctx context.Context, req *issueRequest, p *permit) (*Credential, error) {
	first := p.replayOf
	cred := p.newCredential()
	cred.Signed = pki.Signed{Serial: first.Serial, ExpiresAt: first.ExpiresAt, Chain: first.Chain, SSH: first.SSH}
	cred.Generation = first.Generation
	cred.ShortenedBy = first.ShortenedBy
	cred.HostTrust = req.caller.snapshot.hostTrust(p.destination)
	if first.Claims != nil {
		by, err := c.signerFor(ctx, p)
		if err != nil {
			return nil, err
		}
		if cred.JWT, err = pki.SignClaims(by, first.Claims); err != nil {
			return nil, err
		}
		cred.Generation = p.root.number
	}
	record := c.newIssueRecord(req)
	record.Event = ledger.EventIssueRepeat
	record.Outcome = ledger.Changed
	record.Serial = first.Serial
	err := c.commitAs(ctx, req.caller, func(t *txn) error {
		revoked, err := t.IsRevoked(t.ctx, coveringEntries(first.Serial))
		if err != nil {
			return err
		}
		if revoked {
			return t.refuse(record, protocol.RevokedCertificate())
		}
		if err := t.recheckRoots(req.caller.snapshot, p.Destination); err != nil {
			return err
		}
		t.record(record)
		return t.write().RaiseLastExpiry(t.ctx, p.root.authority, cred.Generation, first.ExpiresAt)
	})
	if err != nil {
		return nil, err
	}
	return cred, nil
}
