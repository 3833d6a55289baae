package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/mayfly-ca/mayfly/ca/pki"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// A IdempotencyRecord is what a request that spent a quota or an approval was given. If
// the reply is lost, the same attempt gets the same credential, and spends nothing.
// It opens nothing by itself. Its JSON is the stored form.
type IdempotencyRecord struct {
	Serial      string    `json:"serial"`
	Generation  int       `json:"generation"`
	ExpiresAt   time.Time `json:"expires_at"`
	ShortenedBy string    `json:"shortened_by,omitempty"`
	ForPeriod   bool      `json:"for_period,omitempty"` // it was issued under an approval for a period

	Chain  [][]byte `json:"chain,omitempty"`
	SSH    []byte   `json:"ssh,omitempty"`
	Claims []byte   `json:"claims,omitempty"` // of a JWT, which is signed again
}

// idempotencyKey covers all that was asked, so an attempt's name buys nothing else.
// It is "" for a request that needs no receipt.
func (pr *issueRequest) idempotencyKey() string {
	if pr.attempt == "" || pr.Grant == nil || pr.Invalid != nil || !pr.Grant.Rationed() {
		return ""
	}
	key, _ := pr.parseKey() // A JWT has none, and a bad one is refused later.
	return ca.Fingerprint(fmt.Appendf(nil, "%q", []string{pr.Session.ID, pr.attempt, pr.Digest(), pr.Policy.Destinations[pr.Destination].Audience, string(key.DER())}))
}

func (t *txn) saveIdempotencyRecord(pr *issueRequest, p *permit, cred *Credential) error {
	id := pr.idempotencyKey()
	if id == "" {
		return nil
	}
	return t.PutIdempotencyRecord(t.ctx, id, &IdempotencyRecord{
		Serial: cred.Serial, Generation: cred.Generation, ExpiresAt: cred.ExpiresAt, ShortenedBy: cred.ShortenedBy,
		ForPeriod: p.approval != nil && p.approval.Period,
		Chain:     cred.Chain, SSH: cred.SSH, Claims: cred.Claims,
	})
}

// replay returns the credential of p's receipt, unless that was revoked since.
func (c *CA) replay(ctx context.Context, pr *issueRequest, p *permit) (_ *Credential, err error) {
	r, cred := p.replayOf, p.credential()
	cred.Serial, cred.Generation, cred.ExpiresAt, cred.ShortenedBy, cred.Chain, cred.SSH = r.Serial, r.Generation, r.ExpiresAt, r.ShortenedBy, r.Chain, r.SSH
	cred.HostTrust = pr.caller.snapshot.hostTrust(p.destination)
	if r.Claims != nil {
		by, err := c.signerFor(ctx, p)
		if err != nil {
			return nil, err
		}
		if cred.JWT, err = pki.SignClaims(by, r.Claims); err != nil {
			return nil, err
		}
		cred.Generation = p.root.number
	}
	record := c.newIssueRecord(pr)
	record.Event, record.Outcome, record.Serial = ledger.EventIssueRepeat, ledger.Changed, r.Serial
	err = c.commitAs(ctx, pr.caller, func(t *txn) error {
		if revoked, err := t.IsRevoked(t.ctx, coveringEntries(r.Serial)); err != nil {
			return err
		} else if revoked {
			return t.refuse(record, protocol.RevokedCertificate())
		}
		if err := t.recheckRoots(pr.caller.snapshot, p.Destination); err != nil {
			return err
		}
		t.record(record)
		return t.RaiseLastExpiry(t.ctx, p.root.authority, cred.Generation, r.ExpiresAt)
	})
	if err != nil {
		return nil, err
	}
	return cred, nil
}
