package engine_test

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/filekeys"
)

var errInjected = errors.New("injected failure")

// A faultyStore fails commits in either of two ways, and lets a test act before or during a commit.
type faultyStore struct {
	engine.Store

	lose      atomic.Bool  // A commit is lost.
	misreport atomic.Bool  // A commit is stored, but reported as failed.
	commits   atomic.Int64 // This counts the commits, including those that failed.
	only      atomic.Int64 // Unless this is 0, only the commit with this number fails.

	before atomic.Pointer[func()] // This runs once, before the next commit takes the lock.
	inside atomic.Pointer[func()] // This runs once, when a commit next reads a session.

	noGuards atomic.Bool  // Listing the guards fails.
	lookups  atomic.Int64 // This counts the lookups of a session by its key.
}

// failCommit restarts the count of commits, and makes only the nth from now fail, or none if n is 0.
func (s *faultyStore) failCommit(n int64, lost bool) {
	s.commits.Store(0)
	s.only.Store(n)
	s.lose.Store(n > 0 && lost)
	s.misreport.Store(n > 0 && !lost)
}

func (s *faultyStore) Guards(ctx context.Context, destination string) ([]*engine.Guard, error) {
	if s.noGuards.Load() {
		return nil, errInjected
	}
	return s.Store.Guards(ctx, destination)
}

func (s *faultyStore) SessionByKey(ctx context.Context, key string) (*engine.Session, error) {
	s.lookups.Add(1)
	return s.Store.SessionByKey(ctx, key)
}

type faultyTx struct {
	engine.Tx

	store *faultyStore
}

func (t faultyTx) Session(ctx context.Context, id string) (*engine.Session, error) {
	if hook := t.store.inside.Swap(nil); hook != nil {
		(*hook)()
	}
	return t.Tx.Session(ctx, id)
}

func (s *faultyStore) Update(ctx context.Context, f func(engine.Tx) error) error {
	if hook := s.before.Swap(nil); hook != nil {
		(*hook)()
	}
	n := s.commits.Add(1)
	faulty := s.only.Load() == 0 || s.only.Load() == n
	err := s.Store.Update(ctx, func(tx engine.Tx) error {
		if err := f(faultyTx{tx, s}); err != nil {
			return err
		}
		if faulty && s.lose.Load() {
			return errInjected
		}
		return nil
	})
	if err == nil && faulty && s.misreport.Load() {
		return errInjected
	}
	return err
}

// faultyKeys is a key holder that has outages, and lets a test act while a request is being signed.
type faultyKeys struct {
	*filekeys.Folder

	down   atomic.Bool
	during atomic.Pointer[func()] // This runs once, during the next signing.
}

func (k *faultyKeys) Sign(ctx context.Context, key pki.Key, message []byte) ([]byte, error) {
	if hook := k.during.Swap(nil); hook != nil {
		(*hook)()
	}
	if k.down.Load() {
		return nil, ca.Errorf(ca.KeysUnavailable, "down")
	}
	return k.Folder.Sign(ctx, key, message)
}
