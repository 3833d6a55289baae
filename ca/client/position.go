package client

import (
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/internal/home"
)

// saveEvery keeps a busy CA from becoming a stream of writes to the home.
const saveEvery = time.Second

// A position is the end of the CA's ledger, as a stream last reported it. The client sends the position with each
// new stream, so that a CA notices if its database was restored from a backup. A home keeps it through a restart.
type position struct {
	mu            sync.Mutex
	latest, saved string
	savedAt       time.Time
}

func (p *position) get() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.latest
}

func (p *position) set(latest string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if latest != "" {
		p.latest = latest
	}
}

// save writes the position to the home, if the client has one. It ignores a failure,
// whose only effect is that the position is forgotten at a restart.
func (p *position) save(h home.Dir) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if h == "" || p.latest == p.saved || time.Since(p.savedAt) < saveEvery {
		return
	}
	p.saved = p.latest
	p.savedAt = time.Now()
	_ = h.SetPosition(p.latest)
}
