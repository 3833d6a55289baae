package broker

import "github.com/mayfly-ca/mayfly/ca/pki"

// usage says how an agent's own tools reach the destination.
func (r *route) usage() string {
	switch r.protocol {
	case overSSH:
		return "ssh " + r.name
	case overPostgres:
		return "psql 'service=" + r.name + " dbname=DATABASE'"
	case overTCP:
		return "the socket $" + DirVariable + "/" + r.name + tunnelSuffix
	default:
		return "http://" + r.name + "/"
	}
}

// A Destination is a route as a model reads it.
type Destination struct {
	Name          string   `json:"name"`
	Protocol      string   `json:"protocol"`
	Usage         string   `json:"usage,omitempty"`
	Hosts         []string `json:"hosts,omitempty"`
	Login         string   `json:"login,omitempty"`
	ForcedCommand string   `json:"forced_command,omitempty"`
	When          string   `json:"when,omitempty"`
	WhyRequired   bool     `json:"why_required,omitempty"`
	Params        []Param  `json:"params,omitempty"`
	NeedsApproval bool     `json:"needs_approval,omitempty"`
	Quota         int32    `json:"quota,omitempty"`
}

// A Param is a value that a request must give.
type Param struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Pinned bool   `json:"pinned,omitempty"`
	Hint   string `json:"hint,omitempty"`
}

// Destinations returns what the session may reach, by name.
func (b *Broker) Destinations() ([]Destination, error) {
	s, list := b.standing.Load(), []Destination{}
	for _, r := range s.routes {
		d := Destination{
			Name: r.name, Protocol: r.protocol, Usage: r.usage(), Hosts: r.hosts, ForcedCommand: r.GetCommand(),
			When: r.GetWhen(), WhyRequired: r.GetWhyRequired(), NeedsApproval: r.GetConfirm(), Quota: r.GetQuota(),
		}
		if r.kind != pki.JWT {
			d.Login = r.GetLogin()
		}
		for _, p := range r.GetParams() {
			d.Params = append(d.Params, Param{p.GetName(), p.GetType(), p.GetPinned(), p.GetHint()})
		}
		list = append(list, d)
	}
	return list, s.over
}
