package store

import (
	"context"

	"github.com/mayfly-ca/mayfly/ca"
)

const (
	mebibyte = 1 << 20
	// reserveSize is the disk space that only operators, guards' reports and the CA's own upkeep may use.
	reserveSize = 32 * mebibyte
)

// A reserve is disk space that a backend holds, and gives up when the disk is full.
type reserve interface {
	// cover runs a transaction, and gives up space for it or for its retry. The caller holds Store.writing.
	cover(ctx context.Context, transact func() error) error
	// maintain takes back what space it can, and looks at what is left. The caller holds Store.writing.
	maintain(ctx context.Context)
	// problem returns, without I/O, what an operator should know, or nil.
	problem() error
	// inUse reports, without I/O, that the disk is full.
	inUse() bool
}

// MaintainReserve implements [ca.Reserve]. If the database does not answer in time, it reports what was last known.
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

// OnReserve implements [ca.Reserve].
func (s *Store) OnReserve() bool { return s.backend.reserve().inUse() }

// WithReserve lets a small write use the reserve, in case its file is on the same disk as an SQLite store.
func (s *Store) WithReserve(write func() error) error {
	if e, ok := s.backend.(*sqlite); ok {
		return e.space.lend(write)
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
