package protocol

import (
	"slices"
	"strings"
	"sync"

	"github.com/mayfly-ca/mayfly/ca"
)

// These symbols make an entry of a [SerialSet] cover many serials.
const (
	AnyDigit = "?" // at the end of an entry, each one matches any digit
	AllBelow = "<" // at the start of an entry, it matches every serial lower than the one that follows
)

// A SerialSet holds revoked serials, in the form that [ParseSerial] returns. An entry is a serial such as "1234", a
// pattern such as "12??", or a bound such as "<1234". The zero SerialSet is empty. It is safe for concurrent use.
type SerialSet struct {
	mu        sync.RWMutex
	entries   map[string]bool
	wildcards []int  // each distinct number of wildcards that a pattern in entries has
	floor     string // every lower serial is in the set
}

// Add adds an entry, and reports whether it is new.
func (s *SerialSet) Add(entry string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries[entry] {
		return false
	}
	if s.entries == nil {
		s.entries = map[string]bool{}
	}
	s.entries[entry] = true
	if floor, ok := strings.CutPrefix(entry, AllBelow); ok && lowerSerial(s.floor, floor) {
		s.floor = floor
	}
	wildcards := len(entry) - len(strings.TrimRight(entry, AnyDigit))
	if wildcards > 0 && !slices.Contains(s.wildcards, wildcards) {
		s.wildcards = append(s.wildcards, wildcards)
	}
	return true
}

// Has reports whether an entry covers the serial.
func (s *SerialSet) Has(serial string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.entries[serial] || lowerSerial(serial, s.floor) {
		return true
	}
	return slices.ContainsFunc(s.wildcards, func(wildcards int) bool {
		return wildcards <= len(serial) && s.entries[SerialPattern(serial[:len(serial)-wildcards], len(serial))]
	})
}

// lowerSerial compares two serials in the same base. Neither has a leading zero.
func lowerSerial(a, b string) bool { return len(a) < len(b) || len(a) == len(b) && a < b }

// SerialPattern returns the entry for all serials of the given length that start with prefix.
func SerialPattern(prefix string, length int) string {
	return prefix + strings.Repeat(AnyDigit, length-len(prefix))
}

// ParseSerial takes a serial as the ledger, openssl or sshd prints it. It returns the ledger's form, which is in lower
// case and has no separators or leading zeros. An X.509 serial has more digits than any SSH serial, so hex and
// decimal cannot be confused.
func ParseSerial(s string) (string, error) {
	serial := strings.ToLower(strings.TrimSpace(s))
	serial = strings.TrimPrefix(strings.TrimPrefix(serial, "serial="), "0x")
	serial = strings.TrimLeft(strings.ReplaceAll(serial, ":", ""), "0")
	if !madeOf(serial, digits+"abcdef") {
		return "", ca.Errorf(ca.BadRequest, "%.80q is not a serial", s).
			WithHint("give hex for X.509 and decimal for SSH, as `mayfly audit list` prints them")
	}
	return serial, nil
}
