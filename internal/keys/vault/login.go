package vault

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/mayfly-ca/mayfly/ca"
)

const (
	tendEvery  = 100 * time.Millisecond
	firstPause = 250 * time.Millisecond
	// An outage is retried often, so that its end is noticed. A refusal is not.
	longestOutagePause  = time.Second
	longestRefusalPause = time.Minute
)

// A login keeps the one token that all calls share.
type login struct {
	auth     Auth
	conn     *conn
	flight   singleflight.Group // one login at a time
	refusals *refusals          // used only in flight

	mu       sync.Mutex
	since    time.Time     // of the last login
	term     time.Duration // the longest that the token was given
	renewing bool          // false once only a new login will do
	next     time.Time     // when to renew or log in; zero for never
	renewErr error
	expiry   expiry // of a given token that cannot be renewed
	missed   int    // renewals that failed in a row
	// Of the logins that failed since the last that did not:
	loginErr error
	failures int
	tried    string // a hash of the last one's credentials
	retryAt  time.Time
}

// run acts whenever the token has used half of its time. Comparing with the
// clock, and setting no long timer, also serves a machine that was suspended.
func (l *login) run(ctx context.Context) {
	tick := time.NewTicker(tendEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		l.mu.Lock()
		due, renewing := !l.next.IsZero() && time.Now().After(l.next), l.renewing
		l.mu.Unlock()
		switch {
		case due && renewing:
			l.renew(ctx)
		case due:
			_ = l.replace(ctx, l.conn.Token()) // It keeps its error for warning, and its own pace.
		}
	}
}

// renew extends the token. The answer says nothing of one that replaced it meanwhile.
func (l *login) renew(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, slowTimeout)
	defer cancel()
	token := l.conn.Token()
	got, err := renew(ctx, l.conn, token)
	var end *expiry
	if l.auth.Method == Token && statusOf(err) == http.StatusBadRequest {
		end = new(expiry)
		*end, err = l.lookUpExpiry(ctx, token)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.conn.Token() != token:
	case end != nil && err == nil:
		l.expiry, l.next = *end, end.replaceBy
		l.renewing, l.renewErr = false, nil
	default:
		l.renewed(got, err)
	}
	if err == nil {
		l.missed = 0
	} else {
		l.missed++
	}
}

// renewed plans the next step from the answer to a renewal. It needs l.mu held.
func (l *login) renewed(got lease, err error) {
	now, static := time.Now().Round(0), l.auth.Method == Token
	l.renewErr = nil
	switch status := statusOf(err); {
	case err == nil && got.Seconds == 0 && l.term == 0:
		l.next = time.Time{} // It does not expire.
	case err == nil && got.term() < l.term:
		// A term that shrinks has met the maximum TTL, though Vault still calls it renewable.
		l.renewing, l.next = false, now
	case err == nil:
		l.term, l.next, l.loginErr = got.term(), now.Add(got.term()/2), nil
	case status == http.StatusBadRequest, status == http.StatusForbidden && invalidToken(err):
		l.renewing, l.next = false, now
	case status == http.StatusForbidden:
		l.renewErr = ca.Errorf(ca.KeysUnavailable, "Vault does not let the CA renew its token").
			WithHint("allow update on %s, as vault-policy.hcl does", renewPath)
		l.renewing, l.next = static, now
		if static {
			l.next = now.Add(longestRefusalPause)
		}
	default:
		l.next = now.Add(pause(l.missed, longestOutagePause))
	}
}

// suspect reports whether a 403 may be the token's fault. One that the policy
// causes must not cost a login each time, but older Vaults do not say which it is.
func (l *login) suspect(err error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return invalidToken(err) || time.Since(l.since) > longestRefusalPause
}

// justLoggedIn reports whether the token is so new that a standby may not know it yet.
func (l *login) justLoggedIn() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.auth.Method != Token && time.Since(l.since) < standbyLag
}

// replace gets a token in place of old, unless another caller just did.
func (l *login) replace(ctx context.Context, old string) error {
	result := l.flight.DoChan("", func() (any, error) {
		if l.conn.Token() != old {
			return nil, nil //nolint:nilnil // There is no result.
		}
		// Not the caller's deadline: a login that is cut off may have spent its secret id.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), slowTimeout)
		defer cancel()
		return nil, l.attempt(ctx)
	})
	select {
	case r := <-result:
		return r.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// attempt logs in, unless the same credentials failed too recently.
func (l *login) attempt(ctx context.Context) error {
	role, roleErr := l.auth.Role.Read()
	secret, err := l.auth.Secret.Read()
	// Ids that one Vault, namespace or mount has refused may be right for another.
	parts := []string{l.conn.address, l.conn.namespace, l.auth.Mount, role, secret}
	credentials := ca.Fingerprint([]byte(strings.Join(parts, "\n")))
	l.mu.Lock()
	wait, lastErr := credentials == l.tried && time.Now().Before(l.retryAt), l.loginErr
	l.mu.Unlock()
	if wait {
		return lastErr
	}

	var got lease
	if err = errors.Join(roleErr, err); err != nil {
		err = ca.Errorf(ca.KeysUnavailable, "the CA cannot read its Vault credentials").WithHint("an operator must put them where mayfly.yaml says").WithCause(err)
	} else if l.auth.Method == Token {
		got, err = l.adopt(secret)
	} else if err = l.refusals.allow(credentials); err == nil {
		got, err = l.auth.logIn(ctx, l.conn, role, secret)
		if l.auth.Method == AppRole {
			l.refusals.note(credentials, err)
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now().Round(0)
	l.loginErr = err
	if err != nil {
		longest := longestOutagePause
		if _, refused := errors.AsType[refusedLogin](err); refused {
			longest = longestRefusalPause
		}
		l.tried, l.retryAt = credentials, now.Add(pause(l.failures, longest))
		l.failures++
		return err
	}
	l.conn.SetToken(got.Token)
	l.since, l.term, l.renewing, l.next = now, got.term(), got.Renewable, now.Add(got.term()/2)
	if got.Seconds == 0 && l.auth.Method != Token {
		l.next = time.Time{}
	}
	l.failures, l.tried, l.expiry = 0, "", expiry{}
	return nil
}

// adopt takes a token that someone else made. Its first renewal tells its term.
func (l *login) adopt(token string) (lease, error) {
	if token == l.conn.Token() {
		return lease{}, ca.Errorf(ca.KeysUnavailable, "the CA's Vault token has expired, is about to, or lacks vault-policy.hcl").
			WithHint("an operator must give it a new one; a periodic token, AppRole or Kubernetes login never runs out")
	}
	return lease{Token: token, Renewable: true}, nil
}

// worked takes back the blame that a 403 put on a token which is still being renewed.
func (l *login) worked() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.renewing {
		l.loginErr = nil
	}
}

func (l *login) warning() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.loginErr == nil {
		return l.renewErr
	}
	if err := l.expiry.warning(time.Now()); err != nil {
		return err
	}
	return l.loginErr
}

func pause(failures int, longest time.Duration) time.Duration {
	return min(firstPause<<min(failures, 16), longest)
}
