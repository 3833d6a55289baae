package policyfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
)

// A Change is one difference between two policies.
type Change struct {
	Action  string // add, change or remove
	Section string
	Name    string
	Detail  string
}

type section struct {
	key, title string
	list       bool // of rules, which carry their name inside
}

var sections = []section{
	{"destinations", "destination", false},
	{"agents", "agent", false},
	{"control_planes", "control plane", false},
	{"approvers", "approver", false},
	{"grants", "grant", true},
	{"denials", "denial", true},
}

// An outline is a section's entries, each flattened.
type outline struct {
	order   []string
	entries map[string]map[string]string
}

// Diff compares the files that two policies were read from, so that no setting
// can be left out of the comparison.
func Diff(before, after *policy.Policy) []Change {
	var changes []Change
	was, is := outlines(before), outlines(after)
	for _, s := range sections {
		was, is := was[s.key], is[s.key]
		moved := reordered(was, is)
		for _, name := range is.order {
			old, existed := was.entries[name]
			details := differences(old, is.entries[name], existed)
			if s.key == "grants" && moved[name] {
				details = append(details, "its place in the order")
			}
			if !existed {
				changes = append(changes, Change{"add", s.title, name, strings.Join(details, "; ")})
			} else if len(details) > 0 {
				changes = append(changes, Change{"change", s.title, name, strings.Join(details, "; ")})
			}
		}
		for _, name := range was.order {
			if is.entries[name] == nil {
				changes = append(changes, Change{"remove", s.title, name, ""})
			}
		}
	}
	return changes
}

func outlines(p *policy.Policy) map[string]outline {
	all := map[string]outline{}
	// The only source that does not parse is the empty one before the first policy.
	_, top, _ := yamlfile.Parse("", p.Source)
	for key, v := range top.Entries() {
		o := outline{entries: map[string]map[string]string{}}
		add := func(name string, fields map[string]string) { o.order, o.entries[name] = append(o.order, name), fields }
		if slices.ContainsFunc(sections, func(s section) bool { return s.key == key.String() && s.list }) {
			for _, rule := range v.List() {
				fields := rule.Flatten()
				add(fields["name"], fields)
				delete(fields, "name")
			}
		} else {
			for name, entry := range v.Entries() {
				fields := entry.Flatten()
				if file, ok := p.Files[fields["server_ca"]]; ok {
					fields["server_ca"] += fmt.Sprintf(" (%.15s)", ca.Fingerprint([]byte(file)))
				}
				add(name.String(), fields)
			}
		}
		all[key.String()] = o
	}
	return all
}

func differences(old, current map[string]string, existed bool) (details []string) {
	paths := maps.Clone(current)
	maps.Copy(paths, old)
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		if !existed {
			details = append(details, path+": "+current[path])
		} else if old[path] != current[path] {
			details = append(details, fmt.Sprintf("%s: %s -> %s", path, cmp.Or(old[path], "(unset)"), cmp.Or(current[path], "(unset)")))
		}
	}
	return details
}

// reordered returns the entries whose place has changed among those that both have.
func reordered(was, is outline) policy.Set {
	kept := func(o, other outline) []string {
		return slices.DeleteFunc(slices.Clone(o.order), func(name string) bool { return other.entries[name] == nil })
	}
	moved, before := policy.Set{}, kept(was, is)
	for i, name := range kept(is, was) {
		moved[name] = before[i] != name
	}
	return moved
}
