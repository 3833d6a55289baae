// Package policyfile reads a policy file into a [ca.Policy], and compares two.
//
// Loading is strict. A key or a name that it does not know is an error, since a
// restriction that was ignored would be a grant.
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
	// These are those of mayfly.yaml. Where one is nil, any name passes.
	Environments, Issuers policy.Set
	// ReadFile returns a file that the policy names.
	ReadFile func(name string) ([]byte, error)
}

type loader struct {
	*policy.Policy
	Options
	ruleLines map[string]int    // where each rule's name was defined
	keys      map[string]string // fingerprint → whose it is
	approvers policy.Set
	zones     map[string]*time.Location
	windows   map[string]*policy.Window
	networks  map[string][]netip.Prefix
	compiler  compiler
	stored    bool // See [Stored].
	bytesRead int  // of the files that the policy names
}

func newLoader(source []byte, opts Options) *loader {
	return &loader{
		Policy: &policy.Policy{
			Source: source, Files: map[string]string{}, Destinations: map[string]*policy.Destination{},
			Agents: policy.Set{}, PlatformAgents: map[string]string{}, Limits: map[string]policy.Limits{},
		},
		Options: opts, ruleLines: map[string]int{}, keys: map[string]string{}, approvers: policy.Set{},
		zones: map[string]*time.Location{}, windows: map[string]*policy.Window{}, networks: map[string][]netip.Prefix{},
		compiler: compiler{envs: map[string]*cel.Env{}, expressions: map[[2]string]compiled{}},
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
		l.approvers[l.principal(policy.RoleApprover, name, v, v.Fields("key", "issuer", "claims")).Name] = true
	}
	for _, v := range f["grants"].List() {
		l.Grants = append(l.Grants, l.grant(v))
	}
	for _, v := range f["denials"].List() {
		l.Denials = append(l.Denials, l.denial(v))
	}
	if file.Mistakes() == 0 && !l.stored {
		l.checkReach(f["grants"])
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

// shared keeps one copy of what many grants say alike, which then stays in the processor's cache.
func shared[T any](seen map[string]T, text string, value T) T {
	if _, ok := seen[text]; !ok {
		seen[text] = value
	}
	return seen[text]
}
