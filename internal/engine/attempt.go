package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// An attempt is a caller's random name for one request. If the reply is lost, the caller sends the same attempt
// again, and gets the first result instead of making a second change. idempotency.go does the same for credentials.

// attemptMemory is how long the CA keeps the result of an attempt.
const attemptMemory = time.Hour

type resultReader interface {
	// Result returns what PutResult stored.
	Result(ctx context.Context, attempt string) ([]byte, error)
}

type resultWriter interface {
	PutResult(ctx context.Context, attempt string, result []byte, until time.Time) error
}

// WithAttempt returns the caller for a request that may be a repeat. The request is given whole, attempt included,
// so that the same attempt with other content counts as another request.
func (c *Caller) WithAttempt(method string, request []byte) *Caller {
	named := *c
	named.attempt = ca.Fingerprint(fmt.Appendf(nil, "%q %q %q %s", c, c.Key, method, request))
	return &named
}

// earlierResult reports whether the attempt, which may be "", has succeeded before, and with what result.
func earlierResult[T any](ctx context.Context, store resultReader, attempt string) (result T, repeated bool, _ error) {
	if attempt == "" {
		return result, false, nil
	}
	stored, err := store.Result(ctx, attempt)
	if err != nil {
		return result, false, storeError(err)
	}
	if stored == nil {
		return result, false, nil
	}
	err = json.Unmarshal(stored, &result)
	return result, true, err
}

// saveResult stores an attempt's result in the commit that makes its change. The result must hold no secret.
func (t *txn) saveResult(attempt string, result any) error {
	if attempt == "" {
		return nil
	}
	stored, err := json.Marshal(result)
	if err != nil {
		return err
	}
	return t.write().PutResult(t.ctx, attempt, stored, t.now.Add(attemptMemory))
}

// commitOnce is commitValue for a change that a repeated attempt must not make again.
func commitOnce[T any](ctx context.Context, c *CA, caller *Caller, apply func(*txn) (T, error)) (T, error) {
	return commitValue(ctx, c, caller, func(t *txn) (T, error) {
		result, repeated, err := earlierResult[T](t.ctx, t, caller.attempt)
		if err != nil {
			return result, err
		}
		if repeated {
			return result, nil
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
