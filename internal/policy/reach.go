package policy

import (
	"strings"

	"github.com/mayfly-ca/mayfly/internal/yamlfile"
)

// checkReach refuses each grant that no request can get to; grants are their places in the
// file. It needs a policy with no other mistake, in which every name is known.
func (l *loader) checkReach(grants []yamlfile.Value) {
	for i, g := range l.Grants {
		if earlier := l.ShadowedBy(g); earlier != nil {
			grants[i].Errorf("grant %s can never be reached, since the first match decides and %s comes before it; move it up or remove it",
				g.Name, strings.Join(earlier[:min(len(earlier), 5)], " or "))
		}
	}
	for _, i := range l.NeverOpened() {
		grants[i].Errorf("grant %s can never be reached, since its agents cannot first get all that it requires; grant them that, or break the circle", l.Grants[i].Name)
	}
}
