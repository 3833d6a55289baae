package broker

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/renew"
)

const (
	// maxKeepers bounds the credentials that are held at once: one for each destination and set of parameters.
	maxKeepers = 4096
	// A keeper stays this long after it was last looked up, so that none is forgotten on its way to fetch.
	keepIdle = 10 * time.Second
)

// Request are what an agent proposes when it uses a destination.
type Request struct {
	Why    string
	Params map[string]string
}

// A credential never leaves the process, but for what its protocol shows a server that was verified.
type credential struct {
	serial, login string
	generation    int32
	expires       time.Time
	route         *route // as it was when this was asked for
	rationed      bool

	request   request
	singleUse bool
	claimed   atomic.Bool // It is set only for a single-use credential, by the one user that it serves.

	token string           // for jwt
	tls   *tls.Certificate // for x509
	// pool is its own, so that no request rides a connection that an older certificate opened.
	pool   atomic.Pointer[routePool]
	signer ssh.Signer // for ssh; its public key is the certificate
}

type routePool struct {
	*http.Transport

	route *route
}

// poolFor never reuses the connections of an earlier route, whose servers may no
// longer be trusted. They close once they are idle.
func (c *credential) poolFor(r *route) *http.Transport {
	if c.singleUse {
		// A transport sends a request again if a connection that it reused breaks, so this one reuses none.
		transport := r.newPool(c.tls)
		transport.DisableKeepAlives = true
		return transport
	}
	if c.tls == nil {
		return r.tokenPool()
	}
	old := c.pool.Load()
	if old != nil && old.route == r {
		return old.Transport
	}
	fresh := &routePool{r.newPool(c.tls), r}
	c.pool.CompareAndSwap(old, fresh)
	return fresh.Transport
}

// outdated reports whether the credential is of no more use or, unless another
// would spend a ration, might not be granted as the policy now stands.
func (s *standing) outdated(c *credential) bool {
	r := s.byName[c.route.name]
	return r != nil && (s.revoked.Has(c.serial) || c.generation < r.GetOldestGeneration() || r != c.route && !c.rationed)
}

// A request is what a credential is reused for. The reason is no part of it:
// a model words that anew each time, and each would spend a quota.
type request struct{ destination, params string }

type keeper struct {
	renew.Keeper[credential]

	why     atomic.Pointer[string] // the latest that was given
	touched time.Time              // under Broker.mu
}

// credential returns a valid one, and asks the CA if there is none. To use it, call claim instead.
func (b *Broker) credential(ctx context.Context, r *route, terms Request) (*credential, error) {
	req := request{destination: r.name}
	if len(terms.Params) > 0 {
		req.params = fmt.Sprintf("%q", terms.Params) // In the order of their names.
	}
	if cred := b.findReleased(req); cred != nil {
		return cred, nil
	}
	k, err := b.keeper(req, terms)
	if err != nil {
		return nil, err
	}
	cred, err := k.unclaimed(ctx)
	if err == nil && b.standing.Load().outdated(cred) {
		k.Drop(cred)
		cred, err = k.unclaimed(ctx)
	}
	// The keeper would repeat the answer for a moment, though the agent may already have put things right.
	if reason := ca.ReasonOf(err); renew.Refused(err) || reason == ca.ApprovalPending || reason == ca.BadRequest {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.keepers[req] == k && k.Empty() {
			delete(b.keepers, req)
		}
	}
	return cred, err
}

func (b *Broker) keeper(req request, terms Request) (*keeper, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	k := b.keepers[req]
	if k == nil {
		if len(b.keepers) >= maxKeepers {
			return nil, ca.Errorf(ca.RateLimited, "the broker holds %d credentials, which is its limit", maxKeepers).WithHint("use the same parameters again, or wait for some to expire")
		}
		k = &keeper{}
		k.Life = b.life
		k.Fetch = func(ctx context.Context) (*credential, renew.Term, error) {
			return b.fetch(ctx, req, Request{*k.why.Load(), terms.Params})
		}
		k.Rationed = func() bool {
			r := b.standing.Load().byName[req.destination]
			return r == nil || r.GetConfirm() || r.GetQuota() > 0
		}
		b.keepers[req] = k
	}
	// A renewal goes by the latest reason. A credential after a pause needs its own.
	k.touched = time.Now()
	if terms.Why != "" || k.Empty() {
		k.why.Store(&terms.Why)
	}
	return k, nil
}

func (b *Broker) fetch(ctx context.Context, req request, terms Request) (_ *credential, term renew.Term, err error) {
	r, err := b.route(ctx, req.destination)
	if err != nil {
		return nil, term, err
	}
	reply, key, err := b.issue(ctx, r, req, terms)
	if err != nil {
		return nil, term, err
	}
	term = renew.TermOf(reply)
	cred := &credential{
		route: r, request: req, rationed: term.Rationed, singleUse: reply.GetSingleUse(), token: reply.GetJwt(),
		serial: reply.GetSerial(), generation: reply.GetGeneration(), expires: renew.Now().Add(term.Lifetime),
	}
	switch {
	case reply.GetX509() != nil:
		cred.tls = &tls.Certificate{Certificate: reply.GetX509().GetChain(), PrivateKey: key}
	case reply.GetSsh() != nil:
		cert, err := client.SSHCertificate(reply)
		if err == nil {
			cred.signer, err = ssh.NewSignerFromSigner(key)
		}
		if err == nil {
			cred.signer, err = ssh.NewCertSigner(cert, cred.signer)
		}
		if err != nil {
			return nil, term, err
		}
		cred.login = strings.Join(cert.ValidPrincipals, ",")
	}
	b.log.InfoContext(ctx, "got a credential", "destination", r.name, "serial", cred.serial, "expires", reply.GetExpiresAt().AsTime())
	return cred, term, nil
}

// prepare gets a credential, and keeps its terms for the logins and tunnels that follow.
func (b *Broker) prepare(ctx context.Context, r *route, terms Request) (*credential, error) {
	cred, err := b.credential(ctx, r, terms)
	if err == nil || ca.ReasonOf(err) == ca.ApprovalPending {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.prepared[r.name] = terms
	}
	return cred, err
}

// claimPrepared is claim for a tool that can give no terms.
func (b *Broker) claimPrepared(ctx context.Context, r *route) (*credential, error) {
	b.mu.Lock()
	terms := b.prepared[r.name]
	b.mu.Unlock()
	cred, err := b.claim(ctx, r, terms)
	if reason := ca.ReasonOf(err); reason == ca.WhyRequired || reason == ca.ParamRefused {
		return nil, ca.Errorf(reason, "%s", ca.AsError(err).Message).WithHint("first POST http://%s/ask/%s with the headers %s and %s", OwnHost, r.name, whyHeader, paramsHeader)
	}
	return cred, err
}
