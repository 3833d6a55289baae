package testbed

import (
	"errors"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// Check ends the test if err is not nil.
func Check(t TB, err error) {
	t.Helper()
	if cause := errors.Unwrap(err); cause != nil {
		t.Fatalf("%v (%v)", err, cause)
	} else if err != nil {
		t.Fatalf("%v", err)
	}
}

// Must returns a function that ends the test if err is not nil, and otherwise returns v: Must(os.Open(name))(t).
func Must[T any](v T, err error) func(TB) T {
	return func(t TB) T {
		t.Helper()
		Check(t, err)
		return v
	}
}

// Equal ends the test unless got is want.
func Equal[T comparable](t TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Contains ends the test unless text has each of the phrases.
func Contains(t TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("%q is not in:\n%s", phrase, text)
		}
	}
}

// Fails ends the test unless err is an error with each of the phrases.
func Fails(t TB, err error, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", phrases)
		return
	}
	Contains(t, err.Error(), phrases...)
}

// FailsWith is [Fails] for an error that must also have a reason.
func FailsWith(t TB, err error, reason ca.Reason, phrases ...string) {
	t.Helper()
	if ca.ReasonOf(err) != reason {
		t.Fatalf("reason %q (%v), want %q", ca.ReasonOf(err), err, reason)
	}
	Fails(t, err, phrases...)
}

// Eventually calls f until f returns nil, and ends the test if that takes longer than [Patience].
func Eventually(t TB, what string, f func() error) {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(20 * time.Millisecond) {
		err := f()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
	}
}
