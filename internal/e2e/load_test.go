package e2e

import (
	"context"
	"fmt"
	"regexp"
	"slices"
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
	received []int // by each caller
}

func startLoad(t *testing.T, h home, callers int, destinations ...string) *load {
	t.Helper()
	l, key := &load{received: make([]int, callers)}, Must(pemkey.GenerateP256())(t).Public()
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
					l.received[i]++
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

// awaitEachCaller returns once every caller has received n more credentials.
func (l *load) awaitEachCaller(t *testing.T, n int) {
	t.Helper()
	l.mu.Lock()
	before := slices.Clone(l.received)
	l.mu.Unlock()
	Eventually(t, "more credentials for each caller", func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		for i, count := range l.received {
			if got := count - before[i]; got < n {
				return fmt.Errorf("caller %d has %d of %d", i, got, n)
			}
		}
		return nil
	})
}

// isRecorded stops the load, and checks that every credential that it received is in the ledger.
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
		if !recorded[serial] {
			t.Fatalf("serial %s was received, but is not among the %d in the ledger", serial, len(recorded))
		}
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
