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
	Action  string // This is "add", "change" or "remove".
	Section string // This is the sort of entry, such as "grant".
	Name    string
	Detail  string // This lists the settings that differ.
}

type section struct {
	key, title string
	list       bool // The section is a list of rules, each with a key "name". Otherwise it is a mapping by name.
}

var sections = []section{
	{"destinations", "destination", false},
	{"agents", "agent", false},
	{"control_planes", "control plane", false},
	{"approvers", "approver", false},
	{"grants", "grant", true},
	{"denials", "denial", true},
}

// An outline holds a section's entries by name, each flattened by [yamlfile.Value.Flatten].
type outline struct {
	order   []string
	entries map[string]map[string]string
}

func (o *outline) add(name string, fields map[string]string) {
	o.order = append(o.order, name)
	o.entries[name] = fields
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
			change := Change{Action: "change", Section: s.title, Name: name, Detail: strings.Join(details, "; ")}
			if !existed {
				change.Action = "add"
			}
			if !existed || len(details) > 0 {
				changes = append(changes, change)
			}
		}
		for _, name := range was.order {
			if is.entries[name] == nil {
				changes = append(changes, Change{Action: "remove", Section: s.title, Name: name})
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
		if slices.ContainsFunc(sections, func(s section) bool { return s.key == key.String() && s.list }) {
			for _, rule := range v.List() {
				fields := rule.Flatten()
				o.add(fields["name"], fields)
				delete(fields, "name")
			}
		} else {
			for name, entry := range v.Entries() {
				fields := entry.Flatten()
				if file, ok := p.Files[fields["server_ca"]]; ok {
					fields["server_ca"] += fmt.Sprintf(" (%.15s)", ca.Fingerprint([]byte(file)))
				}
				o.add(name.String(), fields)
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
			was, is := cmp.Or(old[path], "(unset)"), cmp.Or(current[path], "(unset)")
			details = append(details, fmt.Sprintf("%s: %s -> %s", path, was, is))
		}
	}
	return details
}

// reordered returns the entries whose place has changed among the entries that both outlines have.
func reordered(was, is outline) policy.Set {
	kept := func(o, other outline) []string {
		return slices.DeleteFunc(slices.Clone(o.order), func(name string) bool { return other.entries[name] == nil })
	}
	moved := policy.Set{}
	before := kept(was, is)
	for i, name := range kept(is, was) {
		moved[name] = before[i] != name
	}
	return moved
}
