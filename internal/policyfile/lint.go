package policyfile

import (
	"strings"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
)

// checkReachable refuses each grant that no request can reach. Section is the file's list of grants.
// The policy must have no other mistake, so that every name in it is known.
func (l *loader) checkReachable(section yamlfile.Value) {
	grants := section.List()
	linter := policy.NewLinter(l.Policy)
	for i, g := range l.Grants {
		if earlier := linter.ShadowedBy(i); earlier != nil {
			grants[i].Errorf("grant %s can never be reached, since the first match decides and %s comes before it; "+
				"move it up or remove it", g.Name, strings.Join(earlier[:min(len(earlier), 5)], " or "))
		}
		if linter.Exhausted() {
			grants[i].Errorf("it is too much work to check that grant %s and those before it can be reached; "+
				"have fewer grants overlap in who, what and where", g.Name)
			return
		}
	}
	for _, i := range linter.Unsatisfiable() {
		grants[i].Errorf("grant %s can never be reached, "+
			"since its agents cannot first get all that it requires; "+
			"grant them what it requires, or break the circle of requirements", l.Grants[i].Name)
	}
	if linter.Exhausted() {
		section.Errorf("it is too much work to check that each `requires` can be met; " +
			"require fewer destinations, or have more agents share the same grants")
	}
}
