package engine_test

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys"
	"github.com/mayfly-ca/mayfly/internal/keys/filekeys"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/ledger"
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

// A fixture is a CA on a real store and real keys, with a clock and faults of the test's own.
type fixture struct {
	*engine.CA

	t             *testing.T
	dir, location string
	inner         *store.Store
	operator      pki.PublicKey
	clock         *atomic.Int64 // nanoseconds since 1970
	uptime        *atomic.Int64
	store         *faultyStore
	keys          *faultyKeys
	platform      platform
	config        engine.Config
}

func TestMain(m *testing.M) { os.Exit(OnBothStores(m)) }

func newFixture(t *testing.T, source string) *fixture {
	t.Helper()
	location := NewStore(t)
	if !store.IsPostgres(location) {
		Check(t, os.WriteFile(location, Must(emptySQLite())(t), 0o600))
	}
	return openFixture(t, location, source)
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

func openFixture(t *testing.T, location, source string) *fixture {
	t.Helper()
	f := &fixture{t: t, dir: Dir(t), location: location, operator: newKey(t), clock: new(atomic.Int64), uptime: new(atomic.Int64), platform: platform{}}
	f.clock.Store(time.Now().Truncate(time.Second).UnixNano())
	f = f.replica()
	if source != "" {
		Check(t, f.apply(source))
	}
	return f
}

// replica opens another CA on the same store and keys.
func (f *fixture) replica(changes ...func(*engine.Config)) *fixture {
	t, r := f.t, *f
	t.Helper()
	if r.inner == nil || store.IsPostgres(r.location) { // An SQLite file can be opened only once.
		r.inner = Must(store.Open(t.Context(), r.location))(t)
		t.Cleanup(func() { _ = r.inner.Close() })
	}
	r.store, r.keys = &faultyStore{Store: r.inner}, &faultyKeys{Holder: Must(filekeys.Open(filepath.Join(f.dir, "keys")))(t)}
	r.config = engine.Config{
		Shared: true,
		Store:  r.store, Keys: r.keys, ParsePolicy: policyfile.Stored, PolicyFeatures: policyfile.Features(), Now: f.now,
		Uptime:      func() time.Duration { return time.Duration(f.uptime.Load()) },
		TrustDomain: "acme.example", Address: "127.0.0.1:7443", Operators: policy.Principals{{Role: policy.RoleOperator, Name: "admin", Key: f.operator.Fingerprint()}},
		URL: "https://ca.acme.example", Environments: map[string]engine.Environment{
			"prod": {Verify: signedIfGood}, "asked": {Verify: signedIfGood, Platform: f.platform},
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

func proofOf(key pki.PublicKey) engine.Proof { return engine.Proof{Key: key.Fingerprint()} }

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

// jump sets the wall clock wrong, or right again.
func (f *fixture) jump(d time.Duration) { f.clock.Add(int64(d)) }

// as makes one request as the holder of key.
func as[T any](f *fixture, key pki.PublicKey, request func(context.Context, *engine.Caller) (T, error)) (result T, err error) {
	err = f.As(f.t.Context(), proofOf(key), func(caller *engine.Caller) error {
		result, err = request(f.t.Context(), caller)
		return err
	})
	return result, err
}

func (f *fixture) apply(source string, mayRemove ...string) error {
	_, err := as(f, f.operator, func(ctx context.Context, caller *engine.Caller) (int, error) {
		return f.ApplyPolicy(ctx, caller, Must(policyfile.Stored([]byte(source), nil))(f.t), mayRemove, false)
	})
	return err
}

func (f *fixture) start(by pki.PublicKey, agent string, anchors map[string]string, ttl time.Duration) (ca.Token, error) {
	return as(f, by, func(ctx context.Context, caller *engine.Caller) (ca.Token, error) {
		_, token, err := f.StartSession(ctx, caller, engine.SessionRequest{Agent: agent, Anchors: anchors, TTL: ttl})
		return token, err
	})
}

func (f *fixture) end(by pki.PublicKey, id string) error {
	_, err := as(f, by, func(ctx context.Context, caller *engine.Caller) (*engine.Session, error) {
		return f.EndSession(ctx, caller, id)
	})
	return err
}

// An agent is an enrolled session.
type agent struct {
	key pki.PublicKey
	id  string
}

func (f *fixture) agent(name string, ttl time.Duration) agent {
	f.t.Helper()
	key, token := newKey(f.t), Must(f.start(f.operator, name, nil, ttl))(f.t)
	s, _, err := f.Enroll(f.t.Context(), proofOf(key), token)
	Check(f.t, err)
	return agent{key, s.ID}
}

func (f *fixture) enroll(key pki.PublicKey, token ca.Token) error {
	_, _, err := f.Enroll(f.t.Context(), proofOf(key), token)
	return err
}

// issue brings a new key unless the request has one.
func (f *fixture) issue(a agent, req engine.Request) (*engine.Credential, error) {
	if req.CSR == nil && req.PublicKey == nil {
		req.PublicKey = newKey(f.t).DER()
	}
	return as(f, a.key, func(ctx context.Context, caller *engine.Caller) (*engine.Credential, error) {
		return f.Issue(ctx, caller, &req)
	})
}

func (f *fixture) try(a agent, destination string) error {
	cred, err := f.issue(a, engine.Request{Destination: destination})
	if (cred == nil) == (err == nil) {
		f.t.Errorf("got both or neither of a credential (%v) and an error (%v)", cred, err)
	}
	return err
}

func (f *fixture) trust(destination string) string {
	f.t.Helper()
	return Must(as(f, f.operator, func(_ context.Context, caller *engine.Caller) (*engine.Trust, error) {
		return f.Trust(f.t.Context(), caller, destination)
	}))(f.t).Clients
}

func (f *fixture) records(filter ledger.RecordFilter) []ledger.Record {
	f.t.Helper()
	filter.Limit = 100_000
	return Must(f.Records(f.t.Context(), f.admin(), filter))(f.t)
}

// verify checks a chain as the destination's server would.
func (f *fixture) verify(cred *engine.Credential, destination string) error {
	chain, issuers := chainOf(f.t, cred), x509.NewCertPool()
	for _, cert := range chain[1:] {
		issuers.AddCert(cert)
	}
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots: Pool(f.t, f.trust(destination)), Intermediates: issuers, CurrentTime: f.now(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return err
}

func chainOf(t *testing.T, cred *engine.Credential) (chain []*x509.Certificate) {
	t.Helper()
	for _, der := range cred.Chain {
		chain = append(chain, Must(x509.ParseCertificate(der))(t))
	}
	return chain
}

func sshOf(t *testing.T, cred *engine.Credential) *ssh.Certificate {
	t.Helper()
	return Must(ssh.ParsePublicKey(cred.SSH))(t).(*ssh.Certificate)
}

func newSigner(t TB) crypto.Signer { return Must(pemkey.GenerateP256())(t) }
func newKey(t TB) pki.PublicKey    { return Must(pki.NewPublicKey(newSigner(t).Public()))(t) }

var errInjected = errors.New("injected failure")

// A faultyStore fails commits in either way, or holds them up.
type faultyStore struct {
	engine.Store

	lose    atomic.Bool // the write is lost
	misstep atomic.Bool // the write is stored, but reported failed
	commits atomic.Int64
	only    atomic.Int64           // unless 0, the one commit that those two are about
	before  atomic.Pointer[func()] // runs once, before the next commit takes the lock
	inside  atomic.Pointer[func()] // runs once, when a commit next reads a session

	noGuards atomic.Bool  // guards cannot be listed
	lookups  atomic.Int64 // of sessions by their keys
}

// failCommit restarts the count of commits, and makes only the nth from now fail, or none if n is 0.
func (s *faultyStore) failCommit(n int64, lost bool) {
	s.commits.Store(0)
	s.only.Store(n)
	s.lose.Store(n > 0 && lost)
	s.misstep.Store(n > 0 && !lost)
}

func (s *faultyStore) Guards(ctx context.Context, destination string) ([]*engine.Guard, error) {
	if s.noGuards.Load() {
		return nil, errInjected
	}
	return s.Store.Guards(ctx, destination)
}

func (s *faultyStore) SessionByKey(ctx context.Context, key string) (*engine.Session, error) {
	s.lookups.Add(1)
	return s.Store.SessionByKey(ctx, key)
}

type faultyTx struct {
	engine.Tx

	store *faultyStore
}

func (t faultyTx) Session(ctx context.Context, id string) (*engine.Session, error) {
	if hook := t.store.inside.Swap(nil); hook != nil {
		(*hook)()
	}
	return t.Tx.Session(ctx, id)
}

func (s *faultyStore) Update(ctx context.Context, f func(engine.Tx) error) error {
	if hook := s.before.Swap(nil); hook != nil {
		(*hook)()
	}
	n := s.commits.Add(1)
	faulty := s.only.Load() == 0 || s.only.Load() == n
	err := s.Store.Update(ctx, func(tx engine.Tx) error {
		if err := f(faultyTx{tx, s}); err != nil || !faulty || !s.lose.Load() {
			return err
		}
		return errInjected
	})
	if err == nil && faulty && s.misstep.Load() {
		return errInjected
	}
	return err
}

// faultyKeys has outages, and lets a test act while a request is being signed.
type faultyKeys struct {
	keys.Holder

	down   atomic.Bool
	during atomic.Pointer[func()] // runs once, inside the next signing
}

func (k *faultyKeys) Sign(ctx context.Context, key pki.Key, message []byte) ([]byte, error) {
	if hook := k.during.Swap(nil); hook != nil {
		(*hook)()
	}
	if k.down.Load() {
		return nil, ca.Errorf(ca.KeysUnavailable, "down")
	}
	return k.Holder.Sign(ctx, key, message)
}

func parseAll(t *testing.T, text string) (certs []*x509.Certificate) {
	t.Helper()
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		certs = append(certs, Must(x509.ParseCertificate(block.Bytes))(t))
	}
	return certs
}
