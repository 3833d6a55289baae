package protocol

import (
	"slices"
	"strings"
	"sync"

	"github.com/mayfly-ca/mayfly/ca"
)

// The marks in an entry of a [SerialSet].
const (
	AnyDigit = "?"
	AllBelow = "<"
)

// A SerialSet holds revoked serials, in the ledger's form. An entry is a serial,
// a serial that ends in [AnyDigit] marks, or [AllBelow] and a serial. The zero
// SerialSet is empty. It is safe for concurrent use.
type SerialSet struct {
	mu        sync.RWMutex
	entries   map[string]bool
	wildcards []int  // how many marks the patterns among them have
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
	marks := len(entry) - len(strings.TrimRight(entry, AnyDigit))
	if marks > 0 && !slices.Contains(s.wildcards, marks) {
		s.wildcards = append(s.wildcards, marks)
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
	return slices.ContainsFunc(s.wildcards, func(marks int) bool {
		return marks <= len(serial) && s.entries[SerialPattern(serial[:len(serial)-marks], len(serial))]
	})
}

// lowerSerial compares two serials in the same base. Neither has a leading zero.
func lowerSerial(a, b string) bool { return len(a) < len(b) || len(a) == len(b) && a < b }

// SerialPattern returns the entry for all serials of that length that start with prefix.
func SerialPattern(prefix string, length int) string {
	return prefix + strings.Repeat(AnyDigit, length-len(prefix))
}

// ParseSerial takes a serial as the ledger, openssl or sshd prints it, and
// returns the ledger's form. An X.509 serial has more digits than any SSH one,
// so hex and decimal cannot be taken for each other.
func ParseSerial(s string) (string, error) {
	serial := strings.ToLower(strings.TrimSpace(s))
	serial = strings.TrimPrefix(strings.TrimPrefix(serial, "serial="), "0x")
	serial = strings.TrimLeft(strings.ReplaceAll(serial, ":", ""), "0")
	if !madeOf(serial, digits+"abcdef") {
		return "", ca.Errorf(ca.BadRequest, "%.80q is not a serial", s).WithHint("give hex for X.509 and decimal for SSH, as `mayfly audit list` prints them")
	}
	return serial, nil
}
