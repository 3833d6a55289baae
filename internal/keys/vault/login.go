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
	checkEvery = 100 * time.Millisecond
	firstPause = 250 * time.Millisecond
	// During an outage the CA retries often, so that it soon notices the end. After a refusal it waits much longer.
	longestOutagePause  = time.Second
	longestRefusalPause = time.Minute
)

// A login keeps the one token that all calls share. It renews the token, and logs in again when it must.
type login struct {
	auth    Auth
	conn    *conn
	flight  singleflight.Group // allows one login at a time
	lockout *lockoutTracker    // used only inside flight

	mu            sync.Mutex // guards the fields below
	loggedInAt    time.Time
	ttl           time.Duration // the longest TTL that Vault has given this token
	renewing      bool          // false once the token cannot be renewed, and must be replaced
	next          time.Time     // when to renew or log in; the zero time means never
	renewErr      error
	renewFailures int    // how many renewals in a row have failed
	expiry        expiry // set for a token that the operator supplied and that cannot be renewed

	// These describe the logins that have failed since the last successful login.
	loginErr      error
	loginFailures int
	tried         string    // a hash of the credentials that failed last
	retryAt       time.Time // when those credentials may be tried again
}

// run renews or replaces the token whenever half of its TTL has passed. It polls the wall clock and sets no long timer,
// so that it also acts promptly on a machine that was suspended.
func (l *login) run(ctx context.Context) {
	tick := time.NewTicker(checkEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		l.mu.Lock()
		due := !l.next.IsZero() && time.Now().After(l.next)
		renewing := l.renewing
		l.mu.Unlock()
		switch {
		case due && renewing:
			l.renew(ctx)
		case due:
			_ = l.replace(ctx, l.conn.Token()) // replace keeps its error for warning, and backs off by itself.
		}
	}
}

// renew extends the token's lease. If Vault will not renew a token that the operator supplied, renew looks up when the
// token expires.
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
	// The token has been replaced meanwhile, and the answer says nothing about the new token.
	case end != nil && err == nil:
		l.expiry = *end
		l.next = end.replaceBy
		l.renewing = false
		l.renewErr = nil
	default:
		l.planAfterRenewal(got, err)
	}
	if err == nil {
		l.renewFailures = 0
	} else {
		l.renewFailures++
	}
}

// planAfterRenewal decides the next step from Vault's answer to a renewal. The caller holds l.mu.
func (l *login) planAfterRenewal(got lease, err error) {
	now := time.Now().Round(0)
	replaceNow := func() {
		l.renewing = false
		l.next = now
	}
	l.renewErr = nil
	switch status := statusOf(err); {
	case err == nil && got.Seconds == 0 && l.ttl == 0:
		l.next = time.Time{} // The token does not expire.
	case err == nil && got.ttl() < l.ttl:
		// A TTL that shrinks has reached the maximum TTL, although Vault still calls the token renewable.
		replaceNow()
	case err == nil:
		l.ttl = got.ttl()
		l.next = now.Add(got.ttl() / 2)
		l.loginErr = nil
	case status == http.StatusBadRequest, status == http.StatusForbidden && invalidToken(err):
		replaceNow()
	case status == http.StatusForbidden:
		l.renewErr = ca.Errorf(ca.KeysUnavailable, "Vault does not let the CA renew its token").
			WithHint("allow update on %s, as vault-policy.hcl does", renewPath)
		if l.auth.Method == Token {
			// The CA cannot log in for another token, so it keeps asking until the policy is fixed.
			l.renewing = true
			l.next = now.Add(longestRefusalPause)
		} else {
			replaceNow()
		}
	default:
		l.next = now.Add(backoff(l.renewFailures, longestOutagePause))
	}
}

// mayBeTokenFault reports whether a new token might cure a 403. A 403 that Vault's policy causes must not cost a login
// each time. Older versions of Vault do not say what the cause is, so the CA logs in again at most once a minute.
func (l *login) mayBeTokenFault(err error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return invalidToken(err) || time.Since(l.loggedInAt) > longestRefusalPause
}

// justLoggedIn reports whether the token is so new that a standby may not know it yet.
func (l *login) justLoggedIn() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.auth.Method != Token && time.Since(l.loggedInAt) < standbyLag
}

// replace gets a new token in place of old, unless another caller has just done so.
func (l *login) replace(ctx context.Context, old string) error {
	result := l.flight.DoChan("", func() (any, error) {
		if l.conn.Token() != old {
			return nil, nil //nolint:nilnil // There is no result.
		}
		// The login ignores the caller's deadline, because a login that is cut off may have used up its secret id.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), slowTimeout)
		defer cancel()
		return nil, l.tryLogIn(ctx)
	})
	select {
	case r := <-result:
		return r.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// tryLogIn logs in, unless the same credentials have failed too recently.
func (l *login) tryLogIn(ctx context.Context) error {
	role, roleErr := l.auth.Role.Read()
	secret, secretErr := l.auth.Secret.Read()
	// Ids that one Vault, namespace or mount has refused may be right for another.
	parts := []string{l.conn.address, l.conn.namespace, l.auth.Mount, role, secret}
	credentials := ca.Fingerprint([]byte(strings.Join(parts, "\n")))
	l.mu.Lock()
	tooSoon := credentials == l.tried && time.Now().Before(l.retryAt)
	lastErr := l.loginErr
	l.mu.Unlock()
	if tooSoon {
		return lastErr
	}

	if readErr := errors.Join(roleErr, secretErr); readErr != nil {
		return l.noteFailure(credentials, ca.Errorf(ca.KeysUnavailable, "the CA cannot read its Vault credentials").
			WithHint("an operator must put them where mayfly.yaml says").
			WithCause(readErr))
	}
	got, err := l.obtainToken(ctx, role, secret, credentials)
	if err != nil {
		return l.noteFailure(credentials, err)
	}
	l.useToken(got)
	return nil
}

// obtainToken gets a token by the configured method. The argument credentials is the hash of the role and the secret.
func (l *login) obtainToken(ctx context.Context, role, secret, credentials string) (lease, error) {
	if l.auth.Method == Token {
		return l.adopt(secret)
	}
	if err := l.lockout.allow(credentials); err != nil {
		return lease{}, err
	}
	got, err := l.auth.logIn(ctx, l.conn, role, secret)
	if l.auth.Method == AppRole {
		l.lockout.record(credentials, err)
	}
	return got, err
}

// noteFailure decides when the credentials of a failed login may be tried again. It returns err.
func (l *login) noteFailure(credentials string, err error) error {
	longest := longestOutagePause
	if _, refused := errors.AsType[refusedLogin](err); refused {
		longest = longestRefusalPause
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.loginErr = err
	l.tried = credentials
	l.retryAt = time.Now().Round(0).Add(backoff(l.loginFailures, longest))
	l.loginFailures++
	return err
}

// useToken makes all calls use a new token, and plans its renewal.
func (l *login) useToken(got lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now().Round(0)
	l.conn.SetToken(got.Token)
	l.loggedInAt = now
	l.ttl = got.ttl()
	l.renewing = got.Renewable
	l.next = now.Add(got.ttl() / 2)
	if got.Seconds == 0 && l.auth.Method != Token {
		l.next = time.Time{} // The token does not expire.
	}
	l.expiry = expiry{}
	l.loginErr = nil
	l.loginFailures = 0
	l.tried = ""
}

// adopt accepts a token that the operator supplied. The token's TTL is unknown until its first renewal.
func (l *login) adopt(token string) (lease, error) {
	if token == l.conn.Token() {
		return lease{}, ca.Errorf(ca.KeysUnavailable,
			"the CA's Vault token has expired, is about to, or lacks vault-policy.hcl").
			WithHint("an operator must give it a new one; a periodic token, AppRole or Kubernetes login never runs out")
	}
	return lease{Token: token, Renewable: true}, nil
}

// noteTokenWorks is called after a request succeeds. If the token is still being renewed, an earlier 403 was not the
// token's fault, so the error of the login that the 403 caused is cleared.
func (l *login) noteTokenWorks() {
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

// backoff returns how long to wait after a number of failures in a row.
func backoff(failures int, longest time.Duration) time.Duration {
	return min(firstPause<<min(failures, 16), longest)
}
