// Package policyfile reads a policy's YAML into a [policy.Policy]. It also compares two policies ([Diff]), and runs the
// example cases that are kept beside a policy ([RunCases]).
//
// Loading is strict. A key or a name that the loader does not know is an error, because ignoring a restriction would
// grant more than the author meant.
//
// Start reading at [Parse] and loader.load, which calls one method for each section of the file.
package policyfile

import (
	"maps"
	"net/netip"
	"time"

	"cel.dev/cel-go/cel"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
)

// Options say what a policy is checked against.
type Options struct {
	// Environments and Issuers hold the names that mayfly.yaml defines. A nil set accepts any name.
	Environments, Issuers policy.Set
	// ReadFile returns a file that the policy names.
	ReadFile func(name string) ([]byte, error)
}

// A loader builds one policy. It notes each mistake on the yamlfile.Value that has it, and carries on.
type loader struct {
	*policy.Policy
	Options

	ruleLines map[string]int    // This has the line of each rule, by the rule's name.
	keyOwners map[string]string // This has the name of each caller, by the fingerprint of its key.
	approvers policy.Set
	compiler  compiler
	stored    bool // See [Stored].
	bytesRead int  // This is the total size of the files that the policy names.

	// Grants that say the same thing share one value from these maps.
	zones    map[string]*time.Location
	windows  map[string]*policy.Window
	networks map[string][]netip.Prefix
}

func newLoader(source []byte, opts Options) *loader {
	return &loader{
		Policy: &policy.Policy{
			Source:         source,
			Files:          map[string]string{},
			Destinations:   map[string]*policy.Destination{},
			Agents:         policy.Set{},
			PlatformAgents: map[string]string{},
			Limits:         map[string]policy.Limits{},
		},
		Options:   opts,
		ruleLines: map[string]int{},
		keyOwners: map[string]string{},
		approvers: policy.Set{},
		compiler:  compiler{envs: map[string]*cel.Env{}, expressions: map[[2]string]compiled{}},
		zones:     map[string]*time.Location{},
		windows:   map[string]*policy.Window{},
		networks:  map[string][]netip.Prefix{},
	}
}

// Parse reads a policy. Its error, of reason [ca.BadPolicy], has a line for
// each mistake, which starts with name and the line's number.
func Parse(name string, source []byte, opts Options) (*policy.Policy, error) {
	file, top, err := yamlfile.Parse(name, source)
	if err != nil {
		return nil, badPolicy(err)
	}
	return newLoader(source, opts).load(file, top)
}

// Stored reads a policy that was checked when it was applied, perhaps by an earlier release. It must keep loading,
// so Stored skips the checks for pointless or unreachable rules, and every limit that the first release did not have.
// It still refuses what it does not understand.
func Stored(source []byte, files map[string]string) (*policy.Policy, error) {
	file, top, err := yamlfile.ParseStored("policy", source)
	if err != nil {
		return nil, badPolicy(err)
	}
	l := newLoader(source, Options{ReadFile: Sent(files)})
	l.stored = true
	l.compiler.stored = true
	return l.load(file, top)
}

func badPolicy(err error) error { return ca.Errorf(ca.BadPolicy, "%v", err) }

// lintf notes a mistake that leaves the policy's meaning clear, unless the policy is a stored one.
func (l *loader) lintf(v yamlfile.Value, format string, args ...any) {
	if !l.stored {
		v.Errorf(format, args...)
	}
}

func (l *loader) load(file *yamlfile.File, top yamlfile.Value) (*policy.Policy, error) {
	f := top.Fields("destinations", "agents", "control_planes", "approvers", "grants", "denials")
	for name, v := range f["destinations"].Entries() {
		d := l.destination(name, v)
		l.Destinations[d.Name] = d
	}
	for name, v := range f["agents"].Entries() {
		l.agent(ReadName(name, "an agent"), v)
	}
	for name, v := range f["control_planes"].Entries() {
		l.controlPlane(name, v)
	}
	for name, v := range f["approvers"].Entries() {
		approver := l.principal(policy.RoleApprover, name, v, v.Fields("key", "issuer", "claims"))
		l.approvers[approver.Name] = true
	}
	for _, v := range f["grants"].List() {
		l.Grants = append(l.Grants, l.grant(v))
	}
	for _, v := range f["denials"].List() {
		l.Denials = append(l.Denials, l.denial(v))
	}
	if file.Mistakes() == 0 && !l.stored {
		l.checkReachable(f["grants"])
	}
	if err := file.Err(); err != nil {
		return nil, badPolicy(err)
	}
	l.Features = file.UsedFeatures()
	return l.Policy, nil
}

// references reads a list of names that must be defined.
func references[T any](v yamlfile.Value, what string, defined map[string]T) policy.Set {
	names := policy.Set{}
	for _, item := range v.List() {
		name := item.String()
		if _, ok := defined[name]; ok {
			names[name] = true
		} else if name != "" {
			item.Unknown(what, maps.Keys(defined))
		}
	}
	return names
}

// intern returns the first value that was seen for the text. Grants that say the same thing then share one copy,
// which stays in the processor's cache.
func intern[T any](seen map[string]T, text string, value T) T {
	if _, ok := seen[text]; !ok {
		seen[text] = value
	}
	return seen[text]
}
