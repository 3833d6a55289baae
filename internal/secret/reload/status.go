package reload

import (
	"errors"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A Status describes one version of a secret to an operator. It holds nothing of the secret's text.
type Status struct {
	Source  string
	Version string
	Since   time.Time
	Until   time.Time // zero unless the version was replaced
	Problem error     // nil for a replaced version
}

// Status returns an entry for the current version, even if that version is unusable, and then an entry for each
// replaced version that is still valid.
func (s *Secret[T]) Status() []Status {
	current := s.snapshot.Load()
	source := s.cfg.Source.String()
	list := []Status{{Source: source, Problem: current.problem}}
	for _, v := range current.versions {
		switch {
		case v.Until.IsZero():
			list[0].Version = v.Label
			list[0].Since = v.Since
		case v.ValidAt(time.Now()):
			list = append(list, Status{Source: source, Version: v.Label, Since: v.Since, Until: v.Until})
		}
	}
	return list
}

// Warning returns what went wrong in the latest read, or nil.
func (s *Secret[T]) Warning() error { return s.WarningFor(s.snapshot.Load().problem) }

// WarningFor words a problem with the secret as a [ca.SecretFailing] error that names the owner and the source.
// It returns nil if problem is nil.
func (s *Secret[T]) WarningFor(problem error) error {
	if problem == nil {
		return nil
	}
	known, ok := errors.AsType[*ca.Error](problem)
	if !ok {
		known = &ca.Error{Message: problem.Error(), Hint: "fix it there; the CA reads it again within seconds"}
	}
	return ca.Errorf(ca.SecretFailing, "%s, %s: %s", s.cfg.Owner, s.cfg.Source, known.Message).
		WithHint("%s", known.Hint).
		WithCause(known.Unwrap())
}
