package engine

import (
	"cmp"
	"context"

	"github.com/mayfly-ca/mayfly/ca/pki"
)

// sign builds the credential that p permits. An agent's credential is signed only here and in [CA.replay].
func (c *CA) sign(ctx context.Context, p *permit) (*Credential, error) {
	by, err := c.signerFor(ctx, p)
	if err != nil {
		return nil, err
	}
	signed, err := p.authority.profile.Sign(by, c.leafOf(p))
	if err != nil {
		return nil, err
	}
	cred := p.newCredential()
	cred.Signed = *signed
	if signed.ExpiresAt.Before(p.expiresAt) {
		cred.ShortenedBy = "issuer"
	}
	return cred, nil
}

// signerFor takes a permit, so that nothing can be signed for an agent without a decision.
func (c *CA) signerFor(ctx context.Context, p *permit) (pki.Signer, error) {
	if usesIntermediate(p.destination) {
		return c.intermediateOf(ctx, p.authority, p.At)
	}
	return c.rootSigner(ctx, p.root)
}

func (c *CA) leafOf(p *permit) *pki.Leaf {
	leaf := &pki.Leaf{
		TrustDomain:   c.trustDomain,
		Agent:         p.session.Agent,
		Session:       p.session.ID,
		Destination:   p.destination.Name,
		Serial:        p.serial,
		IssuedAt:      p.At,
		ExpiresAt:     p.expiresAt,
		Key:           p.key,
		Login:         p.Login,
		Command:       p.Command,
		Extensions:    p.Grant.Extensions,
		SourceAddress: p.Grant.SourceAddress,
		Issuer:        c.jwtIssuer(p.authority),
		Audience:      p.destination.Audience,
	}
	if len(p.Values) > 0 {
		leaf.Params = make(map[string]any, len(p.Values))
	}
	for _, value := range p.Values {
		leaf.Params[value.Name] = value.Typed
	}
	return leaf
}

// newCredential returns what is known of the credential before it is signed.
func (p *permit) newCredential() *Credential {
	return &Credential{
		Kind: p.destination.Kind, IssuedAt: p.At, ShortenedBy: p.shortenedBy,
		Rationed: p.Grant.Rationed(), SingleUse: p.singleUse(), login: cmp.Or(p.Login, p.Session.Agent),
	}
}

// singleUse reports whether the credential is meant for one action.
func (p *permit) singleUse() bool {
	if p.Grant.Quota > 0 && len(p.Grant.Params) > 0 {
		return true
	}
	if p.replayOf != nil {
		return p.Grant.Confirm != nil && !p.replayOf.ForPeriod
	}
	return p.approval != nil && !p.approval.Period
}
