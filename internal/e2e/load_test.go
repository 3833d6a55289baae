package e2e

import (
	"context"
	"fmt"
	"regexp"
	"sync"
	"testing"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A load is callers that ask without pause, and what they were told.
type load struct {
	stop func()

	mu       sync.Mutex
	serials  []string
	failures []error
}

func startLoad(t *testing.T, h home, callers int, destinations ...string) *load {
	t.Helper()
	l, key := &load{}, Must(pemkey.GenerateP256())(t).Public()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	l.stop = func() {
		cancel()
		running.Wait()
	}
	for i := range callers {
		c := Must(client.Open(string(h)))(t)
		running.Go(func() {
			defer c.Close()
			for ctx.Err() == nil {
				reply, err := c.Issue(ctx, destinations[i%len(destinations)], key)
				l.mu.Lock()
				if err == nil {
					l.serials = append(l.serials, reply.GetSerial())
				} else if ctx.Err() == nil {
					l.failures = append(l.failures, err)
				}
				l.mu.Unlock()
			}
		})
	}
	t.Cleanup(l.stop)
	return l
}

// await returns once n more credentials have come.
func (l *load) await(t *testing.T, n int) {
	t.Helper()
	count := func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.serials)
	}
	want := count() + n
	Eventually(t, "more credentials", func() error {
		if got := count(); got < want {
			return fmt.Errorf("%d of %d", got, want)
		}
		return nil
	})
}

// isRecorded stops the load, and holds what it got against the ledger.
func (l *load) isRecorded(t *testing.T, d *deployment) {
	t.Helper()
	l.stop()
	d.run(t, "audit", "verify").ok(t)
	export, recorded := d.run(t, "audit", "export").ok(t), map[string]bool{}
	NoSecrets(t, "the ledger", export)
	for _, m := range serialInRecord.FindAllStringSubmatch(export, -1) {
		recorded[m[1]] = true
	}
	for _, serial := range l.serials {
		Equal(t, serial+" is in the ledger", recorded[serial], true)
	}
	t.Logf("%d credentials were received and %d calls failed", len(l.serials), len(l.failures))
}

var serialInRecord = regexp.MustCompile(`"outcome":"issued".*?"serial":"(\w+)"`)

// onBothStores runs f for a deployment on each, with keys in files.
func onBothStores(t *testing.T, f func(*testing.T, *deployment, *Stores)) {
	t.Helper()
	t.Run("SQLite", func(t *testing.T) {
		t.Parallel()
		f(t, initFiles(t), nil)
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		t.Parallel()
		stores := StartStores(t, "")
		f(t, initFiles(t, "--store", stores.URL(t)), stores)
	})
}
