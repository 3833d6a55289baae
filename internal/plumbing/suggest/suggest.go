// Package suggest writes the hint for a mistyped name.
package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	maxListed = 12
	maxTyped  = 80 // A longer word is not taken for a typing mistake.
)

// From returns a hint that names the known word closest to typed. If no word is close, the hint lists the known words.
func From(typed string, known []string) string {
	known = slices.Sorted(slices.Values(known))
	word := strings.ToLower(typed)
	best := ""
	distance := len(word)/3 + 2 // A word must be closer than this to be suggested.
	for _, k := range known {
		if len(word) > maxTyped {
			break
		}
		if d := levenshtein.ComputeDistance(word, k); d < distance && d < len(k) {
			best, distance = k, d
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf("did you mean %q?", best)
	case len(known) == 0:
		return "none is defined yet"
	case len(known) > maxListed:
		return fmt.Sprintf("choose from %s and %d more", strings.Join(known[:maxListed], ", "), len(known)-maxListed)
	default:
		return "choose from " + strings.Join(known, ", ")
	}
}
