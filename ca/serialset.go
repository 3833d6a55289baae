package ca

import (
	"slices"
	"strings"
	"sync"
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
		return marks <= len(serial) && s.entries[pattern(serial[:len(serial)-marks], len(serial))]
	})
}

// lowerSerial compares two serials in the same base. Neither has a leading zero.
func lowerSerial(a, b string) bool { return len(a) < len(b) || len(a) == len(b) && a < b }

// pattern returns the entry for all serials of that length that start with prefix.
func pattern(prefix string, length int) string {
	return prefix + strings.Repeat(AnyDigit, length-len(prefix))
}
