package engine_test

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

type params = map[string]string

// An agent is an enrolled session.
type agent struct {
	key pki.PublicKey
	id  string
}

func proofOf(key pki.PublicKey) engine.Proof { return engine.Proof{Key: key.Fingerprint()} }

// as makes one request as the holder of key.
func as[T any](f *fixture, key pki.PublicKey, request func(context.Context, *engine.Caller) (T, error)) (T, error) {
	var result T
	err := f.As(f.t.Context(), proofOf(key), func(caller *engine.Caller) (err error) {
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

func (f *fixture) start(
	by pki.PublicKey, agent string, anchors map[string]string, ttl time.Duration,
) (ca.Token, error) {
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

func (f *fixture) agent(name string, ttl time.Duration) agent {
	f.t.Helper()
	key := newKey(f.t)
	token := Must(f.start(f.operator, name, nil, ttl))(f.t)
	s, _, err := f.Enroll(f.t.Context(), proofOf(key), token)
	Check(f.t, err)
	return agent{key, s.ID}
}

func (f *fixture) enroll(key pki.PublicKey, token ca.Token) error {
	_, _, err := f.Enroll(f.t.Context(), proofOf(key), token)
	return err
}

// issue requests a credential, for a new key unless the request has a key.
func (f *fixture) issue(a agent, req engine.Request) (*engine.Credential, error) {
	if req.CSR == nil && req.PublicKey == nil {
		req.PublicKey = newKey(f.t).DER()
	}
	return as(f, a.key, func(ctx context.Context, caller *engine.Caller) (*engine.Credential, error) {
		return f.Issue(ctx, caller, &req)
	})
}

// try requests a credential, and returns only whether that failed.
func (f *fixture) try(a agent, destination string) error {
	cred, err := f.issue(a, engine.Request{Destination: destination})
	if (cred == nil) == (err == nil) {
		f.t.Errorf("got both or neither of a credential (%v) and an error (%v)", cred, err)
	}
	return err
}

// race makes 100 requests at once, half of them on another replica, and counts the answers.
func (f *fixture) race(a agent, request func(i int) engine.Request) map[string]int {
	var (
		wg       sync.WaitGroup
		mu       sync.Mutex
		answers  = map[string]int{}
		replicas = []*fixture{f, f.replica()}
		start    = make(chan struct{})
	)
	for i := range 100 {
		req := request(i)
		req.PublicKey = newKey(f.t).DER()
		wg.Go(func() {
			<-start
			_, err := replicas[i/2%2].issue(a, req)
			mu.Lock()
			defer mu.Unlock()
			answers[strings.TrimSpace(req.Destination+" "+string(ca.ReasonOf(err)))]++
		})
	}
	close(start)
	wg.Wait()
	return answers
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
	chain := chainOf(f.t, cred)
	intermediates := x509.NewCertPool()
	for _, cert := range chain[1:] {
		intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots:         Pool(f.t, f.trust(destination)),
		Intermediates: intermediates,
		CurrentTime:   f.now(),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return err
}

// problems runs a round of maintenance, and returns what the status would list.
func (f *fixture) problems() string { return fmt.Sprint(f.Maintain(f.t.Context()).Problems) }

func (f *fixture) revoke(by engine.Scope, name string) ([]engine.RevocationResult, error) {
	return as(f, f.operator, func(ctx context.Context, caller *engine.Caller) ([]engine.RevocationResult, error) {
		return f.Revoke(ctx, caller, engine.Target{By: by, Name: name})
	})
}

func (f *fixture) lift(by engine.Scope, name string) error {
	return f.As(f.t.Context(), proofOf(f.operator), func(caller *engine.Caller) error {
		return f.Lift(f.t.Context(), caller, engine.Target{By: by, Name: name})
	})
}

// revoked returns what a new guard of each destination would be sent.
func (f *fixture) revoked(destinations ...string) *protocol.SerialSet {
	set := &protocol.SerialSet{}
	for _, destination := range destinations {
		for _, r := range Must(f.store.Revocations(f.t.Context(), destination, engine.Revocation{}, 1e6))(f.t) {
			set.Add(r.Serials)
		}
	}
	return set
}

func (f *fixture) mustBeRevoked(destination, serial string) {
	f.t.Helper()
	if !f.revoked(destination).Has(serial) {
		f.t.Fatalf("serial %s of %s is not revoked", serial, destination)
	}
}

func (f *fixture) rotate(purpose rotation.Purpose, destination string, step rotation.Step) error {
	_, err := as(f, f.operator, func(ctx context.Context, caller *engine.Caller) (engine.Rotation, error) {
		return f.Rotate(ctx, caller, purpose, destination, step)
	})
	return err
}

// states returns the stored state of each of an authority's generations, oldest first.
func (f *fixture) states(purpose rotation.Purpose, destination string) string {
	var words []string
	for _, a := range Must(f.store.Authorities(f.t.Context()))(f.t) {
		for _, g := range a.Generations {
			if a.Purpose == purpose && a.Destination == destination {
				words = append(words, string(g.State))
			}
		}
	}
	return strings.Join(words, " ")
}

// expectAfter lets time pass, has the CA take the steps that are due, and checks the states of the generations.
func (f *fixture) expectAfter(d time.Duration, purpose rotation.Purpose, destination, want string) {
	f.t.Helper()
	f.advance(d)
	Check(f.t, f.Advance(f.t.Context()))
	Equal(f.t, "generations", f.states(purpose, destination), want)
}

// guard adds and enrols a guard, and returns its key.
func (f *fixture) guard(destination string, hosts ...string) (pki.PublicKey, error) {
	key := newKey(f.t)
	token, err := as(f, f.operator, func(ctx context.Context, caller *engine.Caller) (ca.Token, error) {
		_, token, err := f.AddGuard(ctx, caller, destination, hosts)
		return token, err
	})
	if err == nil {
		err = f.enroll(key, token)
	}
	return key, err
}

func (f *fixture) report(guard pki.PublicKey, report engine.Report) error {
	return f.As(f.t.Context(), proofOf(guard), func(caller *engine.Caller) error {
		return f.Acknowledge(f.t.Context(), caller, report)
	})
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

func parseAll(t *testing.T, text string) (certs []*x509.Certificate) {
	t.Helper()
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		certs = append(certs, Must(x509.ParseCertificate(block.Bytes))(t))
	}
	return certs
}

func newSigner(t TB) crypto.Signer { return Must(pemkey.GenerateP256())(t) }

func newKey(t TB) pki.PublicKey { return Must(pki.NewPublicKey(newSigner(t).Public()))(t) }

func first[A, B any](a A, _ B) A { return a }

func second[T any](_ T, err error) error { return err }

// lacks fails the test if text has any of the phrases.
func lacks(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			t.Errorf("%q should not be in:\n%q", phrase, text)
		}
	}
}
