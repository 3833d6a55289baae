package policyfile

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

const maxCalls = 1_000_000

var ratePeriods = map[string]time.Duration{"s": time.Second, "m": time.Minute, "h": time.Hour}

func (l *loader) agent(name string, v yamlfile.Value) {
	l.Agents[name] = true
	f := v.Fields("platform_ids", "workloads", "rate_limit", "max_pending", "approval_ttl")
	l.Limits[name] = limits(f)
	if f["platform_ids"].Empty() {
		f["platform_ids"].Errorf("this list is empty; name the platform's id for the agent, or remove platform_ids")
	}
	for _, item := range f["platform_ids"].List() {
		id := item.String()
		if other, taken := l.PlatformAgents[id]; taken {
			item.Errorf("this id is already that of %s; give each id to one agent", other)
		} else if id != "" && !protocol.ValidPlatformID(id) {
			item.Errorf("%.80q is not a platform's id; write one such as agent_011CZkYp", id)
		}
		l.PlatformAgents[id] = name
	}
	for _, item := range f["workloads"].List() {
		l.workload(name, item)
	}
}

func limits(f yamlfile.Fields) policy.Limits {
	limits := policy.DefaultLimits
	limits.MaxPending = cmp.Or(f["max_pending"].Int(1, 100), limits.MaxPending)
	limits.ApprovalTTL = cmp.Or(f["approval_ttl"].Duration(time.Second, duration.Day), limits.ApprovalTTL)
	if text := f["rate_limit"].String(); text != "" {
		calls, unit, _ := strings.Cut(strings.ToLower(strings.ReplaceAll(text, " ", "")), "/")
		limits.Calls, _ = strconv.Atoi(calls)
		limits.Per = ratePeriods[unit]
		if limits.Per == 0 || limits.Calls < 1 || limits.Calls > maxCalls {
			f["rate_limit"].Errorf("%.80q is not a rate; write 1 to %d calls per s, m or h, as in 600/m",
				text, maxCalls)
		}
	}
	return limits
}

func (l *loader) workload(agent string, v yamlfile.Value) {
	f := v.Fields("issuer!", "claims!", "instance!", "anchors", "ttl")
	w := &policy.Workload{
		Agent:    agent,
		Identity: readIdentity(f, l.Issuers),
		Anchors:  map[string]string{},
		TTL:      f["ttl"].Duration(time.Second, protocol.MaxSessionTTL),
	}
	for _, claim := range f["instance"].List() {
		name := claim.String()
		w.Instance = append(w.Instance, name)
		switch name {
		case "jti", "iat", "nbf", "exp":
			claim.Errorf("%s is new in each token, so a run could enrol again and again; "+
				"name a claim that stays the same, such as /kubernetes.io/pod/uid or run_id", name)
		}
	}
	if f["instance"].Empty() {
		f["instance"].Errorf("this list is empty; name the claim that tells one run from another, " +
			"such as /kubernetes.io/pod/uid or run_id")
	}
	for name, claim := range f["anchors"].Entries() {
		w.Anchors[name.String()] = claim.String()
		if !protocol.ValidAnchorName(name.String()) || len(w.Anchors) > policy.MaxAnchors {
			name.Errorf("a session has up to %d anchors, each named with 1 to 63 letters, digits, _ and -",
				policy.MaxAnchors)
		}
	}
	l.Workloads = append(l.Workloads, w)
}

func (l *loader) controlPlane(name, v yamlfile.Value) {
	f := v.Fields("key", "issuer", "claims", "agents", "environments")
	plane := l.principal(policy.RoleControlPlane, name, v, f)
	plane.Agents = references(f["agents"], "agent", l.Agents)
	if l.Environments != nil {
		plane.Environments = references(f["environments"], "environment", l.Environments)
		return
	}
	plane.Environments = policy.Set{}
	for _, e := range f["environments"].List() {
		plane.Environments[ReadName(e, "an environment")] = true
	}
}

func (l *loader) principal(role policy.Role, name, v yamlfile.Value, f yamlfile.Fields) *policy.Principal {
	p := ReadPrincipal(role, name, v, f, l.Issuers)
	if other, taken := l.keyOwners[p.Key]; taken && p.Key != "" {
		f["key"].Errorf("this is already the key of %s; run `mayfly keygen` for each caller", other)
	}
	l.keyOwners[p.Key] = p.Name
	l.Principals = append(l.Principals, p)
	return p
}
