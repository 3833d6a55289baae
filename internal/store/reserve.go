package store

import (
	"context"

	"github.com/mayfly-ca/mayfly/ca"
)

const (
	mebibyte = 1 << 20
	// reserveSize is the disk space that only operators, guards' reports and the CA's own maintenance may use.
	reserveSize = 32 * mebibyte
)

// A reserve is disk space that a backend sets aside, and releases when the disk is full.
type reserve interface {
	// wrapTransaction calls transact, and releases space for that transaction or for the client's retry. The caller
	// holds Store.writing.
	wrapTransaction(ctx context.Context, transact func() error) error
	// maintain refills the reserve as far as it can, and measures the space left. The caller holds Store.writing.
	maintain(ctx context.Context)
	// problem returns the error or the warning that an operator should see, or nil. It does no I/O.
	problem() error
	// inUse reports whether the disk is full, so that writes are using the reserve. It does no I/O.
	inUse() bool
}

// MaintainReserve implements [engine.Reserve]. If the database does not answer in time, it reports the last known
// state.
func (s *Store) MaintainReserve(ctx context.Context) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.writing.Lock()
		defer s.writing.Unlock()
		if ctx.Err() == nil {
			s.backend.reserve().maintain(ctx)
		}
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
	return s.backend.reserve().problem()
}

// OnReserve implements [engine.Reserve].
func (s *Store) OnReserve() bool { return s.backend.reserve().inUse() }

// WithReserve lets a small write use the reserve, in case its file is on the same disk as an SQLite store.
func (s *Store) WithReserve(write func() error) error {
	if db, ok := s.backend.(*sqlite); ok {
		return db.space.lend(write)
	}
	return write()
}

func errDiskFull(hint string) error {
	return ca.Errorf(ca.DiskFull, "the database's disk is full, so agents are refused; "+
		"operators can still revoke, export and prune").WithHint("%s", hint)
}

func errNoReserve(cause error) error {
	return ca.Errorf(ca.DiskFull, "the CA cannot set disk space aside, so a full disk would stop revocations").
		WithHint("the server's log has the cause").WithCause(cause)
}
