package testbed

import (
	"fmt"
	"net/http"
	"strings"
)

const workPath = "/v1/environments/" + EnvironmentID + "/work/"

// A workItem is an entry in the work queue of a [Platform], and is guarded by the Platform's mu.
type workItem struct {
	id, kind, subject string
	state             string // "queued", "starting" or "stopped"
	claimed           bool   // claimed is set once a poll has returned the item.
}

// QueueWork adds a work item of the kind "session" or "healthcheck", and returns its id.
func (p *Platform) QueueWork(kind, subject string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	item := &workItem{id: fmt.Sprint("work_", len(p.work)), kind: kind, subject: subject, state: "queued"}
	p.work = append(p.work, item)
	return item.id
}

// WorkState returns the state of a work item.
func (p *Platform) WorkState(id string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, item := range p.work {
		if item.id == id {
			return item.state
		}
	}
	return ""
}

// ReclaimWork offers again the items that were polled and not acknowledged, as the platform does after a while.
func (p *Platform) ReclaimWork() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, item := range p.work {
		item.claimed = false
	}
}

func (p *Platform) serveWork(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	call := r.Method + " " + strings.TrimPrefix(r.URL.Path, workPath)
	for _, item := range p.work {
		switch {
		case call == "GET poll" && item.state == "queued" && !item.claimed:
			item.claimed = true
		case call == "POST "+item.id+"/ack":
			item.state = "starting"
		case call == "POST "+item.id+"/stop":
			item.state = "stopped"
		default:
			continue
		}
		fmt.Fprintf(w, `{"type": "work", "id": %q, "environment_id": %q, "state": %q, "data": {"type": %q, "id": %q}}`,
			item.id, EnvironmentID, item.state, item.kind, item.subject)
		return
	}
	if call == "GET poll" {
		fmt.Fprint(w, "null")
	} else {
		platformError(w, http.StatusNotFound, "not_found_error", "Not found")
	}
}
