// Package environment keeps the secrets of an agent platform's deployment
// current, and says how they are doing.
package environment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/plumbing/batch"
	"github.com/mayfly-ca/mayfly/internal/plumbing/fetch"
	"github.com/mayfly-ca/mayfly/internal/server/platform"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
)

const (
	refreshEvery = 10 * time.Second
	probeEvery   = time.Minute
	// A delivery that no secret signed has the secrets read again, since a sender
	// gives up after three tries. Anyone can send one, so all that wait share a read.
	rereadEvery = 250 * time.Millisecond
	rereadLimit = 2 * time.Second
)

// Config describes one environment.
type Config struct {
	Secrets  []Source
	Overlap  time.Duration // for which a secret that was replaced still verifies
	Platform *Platform     // nil if the CA has no key to ask with
}

// Platform says how to ask about an environment's sessions.
type Platform struct {
	URL, CACert, EnvironmentID string
	Key                        Source
	SweepEvery                 time.Duration
}

// An Environment is a Config in use.
type Environment struct {
	name     string
	cfg      Config
	kv       *vault.Client
	secrets  []*watched
	key      *watched
	platform *platform.Client

	rereads *batch.Queue[struct{}]
	refused atomic.Pointer[error] // what the platform last said to the key, if it was not yes
}

// Open fails unless every secret can be read and used. The platform is not asked yet.
func Open(ctx context.Context, name string, cfg Config, kv *vault.Client, sweeps *rate.Limiter) (*Environment, error) {
	e := &Environment{name: name, cfg: cfg, kv: kv}
	pace, background := rate.NewLimiter(rate.Every(rereadEvery), 1), context.WithoutCancel(ctx)
	e.rereads = batch.New(math.MaxInt, func([]struct{}) error {
		_ = pace.Wait(background)
		return e.readAll(background)
	})
	for _, source := range cfg.Secrets {
		e.secrets = append(e.secrets, &watched{Source: source, overlap: cfg.Overlap})
	}
	if p := cfg.Platform; p != nil {
		transport, err := fetch.Transport(p.CACert)
		if err != nil {
			return nil, fmt.Errorf("environment %s: %w", name, err)
		}
		e.key = &watched{Source: p.Key, isKey: true}
		e.platform = &platform.Client{URL: p.URL, EnvironmentID: p.EnvironmentID, Key: e.currentKey, Transport: transport, Sweeps: sweeps}
	}
	for _, w := range e.all() {
		w.held.Store(&held{})
		_ = w.refresh(ctx, kv) // Its error is one of the problems that it keeps.
		if problem := w.held.Load().problem; problem != nil {
			return nil, fmt.Errorf("environment %s, %s: %w", name, w.Source, problem)
		}
	}
	return e, nil
}

func (e *Environment) all() []*watched {
	if e.key == nil {
		return e.secrets
	}
	return append([]*watched{e.key}, e.secrets...)
}

func (e *Environment) currentKey() string {
	if versions := e.key.held.Load().versions; len(versions) > 0 {
		return versions[0].text
	}
	return ""
}

// ForCA returns the environment as package ca uses it.
func (e *Environment) ForCA() engine.Environment {
	if e.platform == nil {
		return engine.Environment{Verify: e.verify}
	}
	return engine.Environment{Verify: e.verify, Platform: e.platform, SweepEvery: e.cfg.Platform.SweepEvery}
}

func (e *Environment) verify(ctx context.Context, d engine.Delivery, now time.Time) (engine.SignedBy, error) {
	by, err := e.verifyWithHeld(d, now)
	if ca.ReasonOf(err) != ca.WebhookForged {
		return by, err
	}
	ctx, cancel := context.WithTimeout(ctx, rereadLimit)
	defer cancel()
	unread := e.refresh(ctx)
	if by, err = e.verifyWithHeld(d, now); ca.ReasonOf(err) == ca.WebhookForged && unread != nil {
		return by, ca.Errorf(ca.KeysUnavailable, "no secret that the CA holds made that signature, and it cannot tell whether there is a new one").
			WithHint("try again; an operator finds the cause with `mayfly status`").WithCause(unread)
	}
	return by, err
}

func (e *Environment) verifyWithHeld(d engine.Delivery, now time.Time) (engine.SignedBy, error) {
	var (
		secrets webhook.Secrets
		names   []engine.SignedBy
	)
	for i, w := range e.secrets {
		for _, v := range w.held.Load().versions {
			if v.worksAt(now) {
				secrets, names = append(secrets, v.secret), append(names, engine.SignedBy{Secret: i + 1, Version: v.label})
			}
		}
	}
	n, err := secrets.Verify(d, now)
	if err != nil {
		return engine.SignedBy{}, err
	}
	e.secrets[names[n-1].Secret-1].used.Store(&now)
	return names[n-1], nil
}

// Sign makes a delivery with the latest version of the first secret.
func (e *Environment) Sign(id string, body []byte) (engine.Delivery, error) {
	h := e.secrets[0].held.Load()
	if len(h.versions) == 0 {
		return engine.Delivery{}, h.problem
	}
	return h.versions[0].secret.Sign(id, time.Now(), body)
}

// Run reads the secrets again and tries the key, until ctx ends.
func (e *Environment) Run(ctx context.Context) {
	for probed := (time.Time{}); ; {
		if time.Since(probed) >= probeEvery {
			e.probe(ctx)
			probed = time.Now()
		}
		select {
		case <-time.After(refreshEvery):
			_ = e.refresh(ctx) // Status has what went wrong.
		case <-ctx.Done():
			return
		}
	}
}

// CheckHealth does both now.
func (e *Environment) CheckHealth(ctx context.Context) {
	_ = e.refresh(ctx)
	e.probe(ctx)
}

// refresh returns once every source has been read since it was called.
func (e *Environment) refresh(ctx context.Context) error { return e.rereads.Do(ctx, struct{}{}) }

// readAll fails if a signing secret may have changed unseen.
func (e *Environment) readAll(ctx context.Context) (unread error) {
	for _, w := range e.all() {
		if err := w.refresh(ctx, e.kv); !w.isKey {
			unread = errors.Join(unread, err)
		}
	}
	return unread
}

func (e *Environment) probe(ctx context.Context) {
	if e.platform == nil {
		return
	}
	err := e.platform.Check(ctx)
	e.refused.Store(&err)
	if err == nil {
		e.key.used.Store(new(time.Now()))
	}
}

// A Status is how one version of one secret is doing.
type Status struct {
	Use      string // "secret N" or "key"
	Source   string
	Version  string
	Since    time.Time
	Until    time.Time // if it was replaced
	LastUsed time.Time // when the source last verified a delivery, or the platform last took the key
	Problem  error
}

// Status has an entry for each version that works, and for each source that has none.
func (e *Environment) Status() (list []Status) {
	add := func(use string, w *watched, refused error) {
		h := w.held.Load()
		s := Status{Use: use, Source: w.String(), LastUsed: *cmp.Or(w.used.Load(), &time.Time{}), Problem: cmp.Or(h.problem, refused)}
		if len(h.versions) == 0 || !h.versions[0].until.IsZero() {
			list = append(list, s)
		}
		for _, v := range h.versions {
			s.Version, s.Since, s.Until = v.label, v.since, v.until
			if !v.until.IsZero() {
				s.Problem, s.LastUsed = nil, time.Time{}
			}
			if v.worksAt(time.Now()) {
				list = append(list, s)
			}
		}
	}
	for i, w := range e.secrets {
		add(fmt.Sprint("secret ", i+1), w, nil)
	}
	if e.key != nil {
		add("key", e.key, *cmp.Or(e.refused.Load(), new(error)))
	}
	return list
}

// Warnings returns the problems among [Environment.Status].
func (e *Environment) Warnings() (list []error) {
	for _, s := range e.Status() {
		if s.Problem == nil {
			continue
		}
		message, hint, cause := s.Problem.Error(), "mend it there; the CA reads it again within seconds", error(nil)
		if known, ok := errors.AsType[*ca.Error](s.Problem); ok {
			message, hint, cause = known.Message, known.Hint, known.Unwrap()
		}
		list = append(list, ca.Errorf(ca.SecretFailing, "environment %s, %s: %s", e.name, s.Source, message).WithHint("%s", hint).WithCause(cause))
	}
	return list
}
