// Package reload keeps a secret current while a program runs. The secret is in a file, an environment variable or a
// field in Vault's KV engine.
//
// Start at [Open]. A [Secret] keeps its last good value while its source cannot be reached, and can keep a replaced
// value valid for an overlap. Deleting the secret at its source stops all of its versions.
package reload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
)

// Interval is how often a secret is read again.
const Interval = 10 * time.Second

// Config describes a secret whose text parses to a T.
type Config[T any] struct {
	Owner   string // what uses the secret, such as "environment prod"; errors and warnings start with it
	Source  Source
	Vault   *vault.Client // needed only if the source is in Vault
	Overlap time.Duration // how long a replaced version stays valid
	// Parse checks the secret's text. Its errors are shown to operators, so they must not quote the text.
	Parse func(text string) (T, error)
}

// A Version is one value that a secret has had.
type Version[T any] struct {
	Value T
	Label string    // the version's number in Vault, or the file's modification time
	Since time.Time // when the version was stored; zero for a variable
	Until time.Time // when the overlap of a replaced version ends; zero for the current version

	text string
}

// ValidAt reports whether the version is current or still within its overlap.
func (v Version[T]) ValidAt(now time.Time) bool { return v.Until.IsZero() || now.Before(v.Until) }

// A Secret holds the usable versions of one secret. It is safe for concurrent use.
type Secret[T any] struct {
	cfg Config[T]

	refreshing sync.Mutex // held while the source is read and the snapshot is replaced
	snapshot   atomic.Pointer[snapshot[T]]
}

// A snapshot is the result of the latest read.
type snapshot[T any] struct {
	versions []Version[T] // the versions that parsed, newest first
	problem  error        // why the source could not be read, or why its current text did not parse
}

// Open reads a secret for the first time. It fails unless the current version can be read and parsed.
func Open[T any](ctx context.Context, cfg Config[T]) (*Secret[T], error) {
	s := &Secret[T]{cfg: cfg}
	s.snapshot.Store(&snapshot[T]{})
	_ = s.Refresh(ctx) // The snapshot records this error too.
	if problem := s.snapshot.Load().problem; problem != nil {
		return nil, fmt.Errorf("%s, %s: %w", cfg.Owner, cfg.Source, problem)
	}
	return s, nil
}

// Versions returns the versions that parsed, newest first. The caller must not change the slice, and must check
// [Version.ValidAt], because an overlap may have ended since the latest read.
func (s *Secret[T]) Versions() []Version[T] { return s.snapshot.Load().versions }

// Latest returns the value of the newest usable version, or the reason that there is none.
func (s *Secret[T]) Latest() (T, error) {
	current := s.snapshot.Load()
	if len(current.versions) == 0 {
		var none T
		return none, current.problem
	}
	return current.versions[0].Value, nil
}

// Run refreshes the secret at every [Interval] until ctx ends.
func (s *Secret[T]) Run(ctx context.Context) {
	for sleep.For(ctx, Interval) {
		_ = s.Refresh(ctx) // Warning reports the failure.
	}
}

// Refresh reads the source again. It fails only if the source cannot be read, so that the secret may have changed
// unseen; the earlier versions then stay in use. A deleted or malformed secret shows in [Secret.Warning] instead.
func (s *Secret[T]) Refresh(ctx context.Context) error {
	s.refreshing.Lock()
	defer s.refreshing.Unlock()
	previous := s.Versions()
	found, err := s.read(ctx, previous)
	switch {
	case errors.Is(err, vault.ErrNotFound), errors.Is(err, os.ErrNotExist):
		s.snapshot.Store(&snapshot[T]{problem: err}) // Deleting a secret is one way to revoke it.
		return nil
	case err != nil:
		s.snapshot.Store(&snapshot[T]{versions: previous, problem: err})
		return err
	default:
		s.snapshot.Store(s.parseAll(found))
		return nil
	}
}

// parseAll drops the versions that do not parse, and those that repeat the text of a newer version.
func (s *Secret[T]) parseAll(found []Version[T]) *snapshot[T] {
	next := &snapshot[T]{}
	for i, v := range found {
		var err error
		v.Value, err = s.parse(v.text)
		if i == 0 {
			next.problem = err
		}
		repeated := slices.ContainsFunc(next.versions, func(newer Version[T]) bool { return newer.text == v.text })
		if err == nil && !repeated {
			next.versions = append(next.versions, v)
		}
	}
	return next
}

func (s *Secret[T]) parse(text string) (T, error) {
	if kv := s.cfg.Source.KV; kv != nil && text == "" {
		var none T
		return none, fmt.Errorf("the field is missing or empty; store it with `vault kv patch -mount=%s %s %s=-`",
			kv.Mount, kv.Path, kv.Field)
	}
	return s.cfg.Parse(text)
}
