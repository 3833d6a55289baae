package policy

import (
	"slices"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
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
	for _, i := range neverOpened(l.Grants) {
		grants[i].Errorf("grant %s can never be reached, since its agents cannot first get all that it requires; grant them that, or break the circle", l.Grants[i].Name)
	}
}

// neverOpened returns the grants whose requirements none of their agents can meet, in any order.
func neverOpened(grants []*ca.Grant) (indexes []int) {
	if !slices.ContainsFunc(grants, func(g *ca.Grant) bool { return g.Requires != nil }) {
		return nil
	}
	type pair struct{ agent, destination string }
	had, waiting, opened := map[pair]bool{}, map[pair][]int{}, make([]bool, len(grants))
	var try func(i int, agent string)
	try = func(i int, agent string) {
		for name := range grants[i].Requires {
			if p := (pair{agent, name}); !had[p] {
				waiting[p] = append(waiting[p], i)
				return
			}
		}
		opened[i] = true
		for name := range grants[i].What {
			if p := (pair{agent, name}); !had[p] {
				had[p] = true
				for _, j := range waiting[p] {
					try(j, agent)
				}
			}
		}
	}
	for i, g := range grants {
		for agent := range g.Who {
			try(i, agent)
		}
	}
	for i := range grants {
		if !opened[i] {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
