// Package environment connects the CA to one deployment of an agent platform. An environment has the secrets that
// sign the platform's webhooks and, optionally, the key with which the CA calls the platform.
//
// Start at [Open]. Package reload keeps each secret current, package webhook checks signatures, and package platform
// makes the calls.
package environment

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/plumbing/batch"
	"github.com/mayfly-ca/mayfly/internal/plumbing/fetch"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
	"github.com/mayfly-ca/mayfly/internal/secret/reload"
	"github.com/mayfly-ca/mayfly/internal/server/platform"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
)

const (
	// probeInterval is how often the CA checks that the platform accepts the environment key.
	probeInterval = time.Minute
	// minRefreshInterval limits reads of the secrets, because anyone can cause one by sending a forged delivery.
	minRefreshInterval = 250 * time.Millisecond
)

// Config describes one environment.
type Config struct {
	Secrets  []Source
	Overlap  time.Duration // how long a replaced secret still verifies deliveries
	Platform *Platform     // nil if the CA has no environment key
}

// Platform says how to ask the platform about an environment's sessions.
type Platform struct {
	URL, CACert, EnvironmentID string
	Key                        Source
	SweepEvery                 time.Duration
}

// An Environment holds the current secrets of one [Config].
type Environment struct {
	cfg       Config
	secrets   []*signingSecret
	key       *environmentKey        // nil unless cfg.Platform is set
	platform  *platform.Client       // nil unless cfg.Platform is set
	refreshes *batch.Queue[struct{}] // lets all waiting callers share one read of the secrets
}

type signingSecret struct {
	*reload.Secret[webhook.Secret]

	lastUsed atomic.Pointer[time.Time] // when any of its versions last verified a delivery
}

type environmentKey struct {
	*reload.Secret[string]

	lastUsed atomic.Pointer[time.Time] // when a probe last succeeded
	probeErr atomic.Pointer[error]     // the result of the latest probe
}

// Open fails unless every secret can be read and used. It does not call the platform.
func Open(ctx context.Context, name string, cfg Config, kv *vault.Client, sweeps *rate.Limiter) (*Environment, error) {
	e := &Environment{cfg: cfg}
	owner := "environment " + name
	if p := cfg.Platform; p != nil {
		transport, err := fetch.Transport(p.CACert)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", owner, err)
		}
		key, err := reload.Open(ctx, reload.Config[string]{
			Owner: owner, Source: p.Key.Location(), Vault: kv, Parse: parseKey,
		})
		if err != nil {
			return nil, err
		}
		e.key = &environmentKey{Secret: key}
		e.platform = &platform.Client{
			URL: p.URL, EnvironmentID: p.EnvironmentID, Key: e.currentKey, Transport: transport, Sweeps: sweeps,
		}
	}
	for _, source := range cfg.Secrets {
		opened, err := reload.Open(ctx, reload.Config[webhook.Secret]{
			Owner: owner, Source: source.Location(), Vault: kv, Overlap: cfg.Overlap, Parse: source.ParseSigningSecret,
		})
		if err != nil {
			return nil, err
		}
		e.secrets = append(e.secrets, &signingSecret{Secret: opened})
	}
	pace := rate.NewLimiter(rate.Every(minRefreshInterval), 1)
	background := context.WithoutCancel(ctx)
	e.refreshes = batch.New(math.MaxInt, func([]struct{}) error {
		_ = pace.Wait(background) // This context never ends.
		return e.readAll(background)
	})
	return e, nil
}

// currentKey returns the environment key, or "" if there is no usable key.
func (e *Environment) currentKey() string {
	key, _ := e.key.Latest() // Warnings reports the error.
	return key
}

// ForCA returns the environment in the form that the engine uses.
func (e *Environment) ForCA() engine.Environment {
	if e.platform == nil {
		return engine.Environment{Verify: e.verify}
	}
	return engine.Environment{Verify: e.verify, Platform: e.platform, SweepEvery: e.cfg.Platform.SweepEvery}
}

// Run refreshes the secrets and probes the platform at intervals, until ctx ends.
func (e *Environment) Run(ctx context.Context) {
	e.probe(ctx)
	lastProbe := time.Now()
	for sleep.For(ctx, reload.Interval) {
		_ = e.refresh(ctx) // Warnings reports the failure.
		if time.Since(lastProbe) >= probeInterval {
			e.probe(ctx)
			lastProbe = time.Now()
		}
	}
}

// CheckHealth refreshes the secrets and probes the platform now. [Environment.Status] has the results.
func (e *Environment) CheckHealth(ctx context.Context) {
	_ = e.refresh(ctx)
	e.probe(ctx)
}

// refresh returns once every secret has been read after the call began.
func (e *Environment) refresh(ctx context.Context) error { return e.refreshes.Do(ctx, struct{}{}) }

// readAll reads every secret. It fails if a signing secret could not be read, and so may have changed unseen.
func (e *Environment) readAll(ctx context.Context) error {
	if e.key != nil {
		_ = e.key.Refresh(ctx) // The key plays no part in verifying deliveries.
	}
	var failures []error
	for _, s := range e.secrets {
		failures = append(failures, s.Refresh(ctx))
	}
	return errors.Join(failures...)
}

// probe checks that the platform accepts the environment key.
func (e *Environment) probe(ctx context.Context) {
	if e.platform == nil {
		return
	}
	err := e.platform.Check(ctx)
	e.key.probeErr.Store(&err)
	if err == nil {
		e.key.lastUsed.Store(new(time.Now()))
	}
}
