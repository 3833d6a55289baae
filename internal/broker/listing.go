package broker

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

// A Destination describes one of the session's destinations to an agent.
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

// Destinations returns what the session may reach, in the order of the names. It fails once the session has ended.
func (b *Broker) Destinations() ([]Destination, error) {
	state := b.state.Load()
	list := []Destination{}
	for _, r := range state.routes {
		d := Destination{
			Name:          r.name,
			Protocol:      r.protocol,
			Usage:         r.usage(),
			Hosts:         r.hosts,
			ForcedCommand: r.GetCommand(),
			When:          r.GetWhen(),
			WhyRequired:   r.GetWhyRequired(),
			NeedsApproval: r.GetConfirm(),
			Quota:         r.GetQuota(),
		}
		if r.traits.HasLogin {
			d.Login = r.GetLogin()
		}
		for _, p := range r.GetParams() {
			param := Param{Name: p.GetName(), Type: p.GetType(), Pinned: p.GetPinned(), Hint: p.GetHint()}
			d.Params = append(d.Params, param)
		}
		list = append(list, d)
	}
	return list, state.ended
}
