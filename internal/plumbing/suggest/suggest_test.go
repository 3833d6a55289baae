package suggest_test

import (
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/plumbing/suggest"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestFrom(t *testing.T) {
	for _, c := range []struct{ typed, known, want string }{
		{"grnats", "denials grants", `did you mean "grants"?`},
		{"GRANTS", "denials grants", `did you mean "grants"?`},
		{"db-3", "db-2 db-1", `did you mean "db-1"?`},
		{"policy", "grants denials", "choose from denials, grants"},
		{"x", "a b", "choose from a, b"},
		{"x", "", "none is defined yet"},
		{"x", "a b c d e f g h i j k l m n", "choose from a, b, c, d, e, f, g, h, i, j, k, l and 2 more"},
		{strings.Repeat("a", 81), strings.Repeat("a", 80), "choose from " + strings.Repeat("a", 80)},
	} {
		Equal(t, "the hint for "+c.typed, suggest.From(c.typed, strings.Fields(c.known)), c.want)
	}
}
