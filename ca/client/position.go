package client

import (
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/internal/home"
)

// saveEvery keeps a busy CA from becoming a stream of writes to the home.
const saveEvery = time.Second

// A position is how far the CA's ledger had got when a stream last said so. Shown it again,
// a CA notices that its database was restored. A home keeps it through a restart.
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

// save does nothing for a client that has no home. One that cannot be written only forgets at a restart.
func (p *position) save(h home.Dir) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if h == "" || p.latest == p.saved || time.Since(p.savedAt) < saveEvery {
		return
	}
	p.saved, p.savedAt = p.latest, time.Now()
	_ = h.SetPosition(p.latest)
}
