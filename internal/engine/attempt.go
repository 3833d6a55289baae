package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// attemptMemory is how long the CA can repeat its answer to a request whose reply was lost.
const attemptMemory = time.Hour

// WithAttempt returns the caller for a request that may be a repeat. Request is the whole of it, with the
// caller's random name for it, so that the same name with other content is another request.
func (c *Caller) WithAttempt(method string, request []byte) *Caller {
	named := *c
	named.attempt = ca.Fingerprint(fmt.Appendf(nil, "%q %q %q %s", c, c.Key, method, request))
	return &named
}

// earlierResult reports whether the attempt, which may be "", has succeeded before, and with what.
func earlierResult[T any](ctx context.Context, store Reader, attempt string) (result T, repeated bool, _ error) {
	if attempt == "" {
		return result, false, nil
	}
	stored, err := store.Result(ctx, attempt)
	if err != nil || stored == nil {
		return result, false, storeError(err)
	}
	err = json.Unmarshal(stored, &result)
	return result, true, err
}

// saveResult stores the result, which must hold no secret, in the commit that makes the change.
func (t *txn) saveResult(attempt string, result any) error {
	if attempt == "" {
		return nil
	}
	stored, err := json.Marshal(result)
	if err != nil {
		return err
	}
	return t.PutResult(t.ctx, attempt, stored, t.now.Add(attemptMemory))
}

// commitOnce is commitValue for a change that a repeated attempt must not make again.
func commitOnce[T any](ctx context.Context, c *CA, caller *Caller, apply func(*txn) (T, error)) (T, error) {
	return commitValue(ctx, c, caller, func(t *txn) (T, error) {
		result, repeated, err := earlierResult[T](t.ctx, t, caller.attempt)
		if err != nil || repeated {
			return result, err
		}
		if result, err = apply(t); err != nil {
			return result, err
		}
		return result, t.saveResult(caller.attempt, result)
	})
}

// changeOnce is commitOnce for a change that has no result.
func (c *CA) changeOnce(ctx context.Context, caller *Caller, apply func(*txn) error) error {
	_, err := commitOnce(ctx, c, caller, func(t *txn) (bool, error) { return true, apply(t) })
	return err
}
