package engine_test

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/filekeys"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/store"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const basePolicy = `
destinations:
  api: {kind: x509}
  edge: {kind: x509, direct: true}
  host: {kind: ssh}
  denied: {kind: x509}
  ungranted: {kind: x509}
agents: {bot: {}, other: {}}
grants:
  - {name: web, who: [bot], what: [api, edge, denied]}
  - {name: shell, who: [bot], what: [host], how: {login: deploy}}
denials:
  - {name: never, what: [denied]}
`

// A fixture is a CA on a real store and real keys, with a clock and faults that the test controls.
type fixture struct {
	*engine.CA

	t             *testing.T
	dir, location string
	inner         *store.Store
	operator      pki.PublicKey
	clock         *atomic.Int64 // This is the wall clock, in nanoseconds since 1970.
	uptime        *atomic.Int64
	store         *faultyStore
	keys          *faultyKeys
	platform      platform
	config        engine.Config
}

func TestMain(m *testing.M) { os.Exit(OnBothStores(m)) }

func newFixture(t *testing.T, source string) *fixture {
	t.Helper()
	return openFixture(t, emptyStore(t), newKey(t), source)
}

// emptyStore returns the location of a new store.
func emptyStore(t *testing.T) string {
	t.Helper()
	location := NewStore(t)
	if !store.IsPostgres(location) {
		Check(t, os.WriteFile(location, Must(emptySQLite())(t), 0o600))
	}
	return location
}

// emptySQLite returns a database file that has its tables and no rows. Copying it is cheaper than migrating a new one.
var emptySQLite = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "mayfly-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "db")
	s, err := store.Open(context.Background(), path)
	if err != nil {
		return nil, err
	}
	if err := s.Close(); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

func openFixture(t *testing.T, location string, operator pki.PublicKey, source string) *fixture {
	t.Helper()
	f := &fixture{
		t:        t,
		dir:      Dir(t),
		location: location,
		operator: operator,
		clock:    new(atomic.Int64),
		uptime:   new(atomic.Int64),
		platform: platform{},
	}
	f.clock.Store(time.Now().Truncate(time.Second).UnixNano())
	f = f.replica()
	if source != "" {
		Check(t, f.apply(source))
	}
	return f
}

// replica opens another CA on the same store and keys.
func (f *fixture) replica(changes ...func(*engine.Config)) *fixture {
	t := f.t
	r := *f
	t.Helper()
	if r.inner == nil || store.IsPostgres(r.location) { // An SQLite file can be opened only once.
		r.inner = Must(store.Open(t.Context(), r.location))(t)
		t.Cleanup(func() { _ = r.inner.Close() })
	}
	r.store = &faultyStore{Store: r.inner}
	r.keys = &faultyKeys{Folder: Must(filekeys.Open(filepath.Join(f.dir, "keys")))(t)}
	r.config = engine.Config{
		Shared:         true,
		Store:          r.store,
		Keys:           r.keys,
		Witnesses:      r.keys,
		ParsePolicy:    policyfile.Stored,
		PolicyFeatures: policyfile.Features(),
		Now:            f.now,
		Uptime:         func() time.Duration { return time.Duration(f.uptime.Load()) },
		TrustDomain:    "acme.example",
		Address:        "127.0.0.1:7443",
		Operators:      policy.Principals{{Role: policy.RoleOperator, Name: "admin", Key: f.operator.Fingerprint()}},
		URL:            "https://ca.acme.example",
		Environments: map[string]engine.Environment{
			"prod":  {Verify: signedIfGood},
			"asked": {Verify: signedIfGood, Platform: f.platform},
		},
	}
	for _, change := range changes {
		change(&r.config)
	}
	r.CA = Must(engine.Open(t.Context(), r.config))(t)
	return &r
}

func signedIfGood(_ context.Context, d engine.Delivery, _ time.Time) (engine.SignedBy, error) {
	if d.Signature != "good" {
		return engine.SignedBy{}, ca.Errorf(ca.WebhookForged, "forged")
	}
	return engine.SignedBy{Secret: 1}, nil
}

// admin returns the operator as the caller of one request.
func (f *fixture) admin() (admin *engine.Caller) {
	Check(f.t, f.As(f.t.Context(), engine.Proof{Key: f.operator.Fingerprint()}, func(caller *engine.Caller) error {
		admin = caller
		return nil
	}))
	return admin
}

func (f *fixture) now() time.Time { return time.Unix(0, f.clock.Load()).UTC() }

// advance lets time pass.
func (f *fixture) advance(d time.Duration) {
	f.jump(d)
	f.uptime.Add(int64(d))
}

// jump moves only the wall clock, as when someone sets it.
func (f *fixture) jump(d time.Duration) { f.clock.Add(int64(d)) }
