package policyfile

import (
	"strings"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
)

// checkReach refuses each grant that no request can get to; section is the list of grants in the
// file. It needs a policy with no other mistake, in which every name is known.
func (l *loader) checkReach(section yamlfile.Value) {
	grants, linter := section.List(), policy.NewLinter(l.Policy)
	for i, g := range l.Grants {
		if earlier := linter.ShadowedBy(i); earlier != nil {
			grants[i].Errorf("grant %s can never be reached, since the first match decides and %s comes before it; move it up or remove it",
				g.Name, strings.Join(earlier[:min(len(earlier), 5)], " or "))
		}
		if linter.Exhausted() {
			grants[i].Errorf("it is too much work to check that grant %s and those before it can be reached; "+
				"have fewer grants overlap in who, what and where", g.Name)
			return
		}
	}
	for _, i := range linter.Unsatisfiable() {
		grants[i].Errorf("grant %s can never be reached, since its agents cannot first get all that it requires; grant them that, or break the circle", l.Grants[i].Name)
	}
	if linter.Exhausted() {
		section.Errorf("it is too much work to check that each `requires` can be met; " +
			"require fewer destinations, or have more agents share the same grants")
	}
}
