package server

import (
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/time/rate"

	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/server/authn"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/environment"
	"github.com/mayfly-ca/mayfly/internal/server/platform"
)

// outside is what others own and may change while the server runs.
type outside struct {
	environments map[string]*environment.Environment
	tokens       *authn.Verifier
	public       *publicCertificate // nil if HTTPS has the CA's own
	announcer    *announcer         // nil for none
	fileLimit    error              // nil unless the limit on open files is too low
}

func openOutside(ctx context.Context, cfg *config.Config, kv *vault.Client) (_ *outside, err error) {
	out := &outside{environments: map[string]*environment.Environment{}, tokens: &authn.Verifier{Audiences: cfg.Addresses}}
	out.fileLimit = fileLimitWarning(cfg, fileLimit())
	sweeps := rate.NewLimiter(platform.SweepRate, 1)
	for name, env := range cfg.Environments {
		if out.environments[name], err = environment.Open(ctx, name, env, kv, sweeps); err != nil {
			return nil, err
		}
	}
	for _, one := range cfg.Issuers {
		issuer, err := authn.NewIssuer(ctx, one)
		if err != nil {
			return nil, err
		}
		out.tokens.Issuers = append(out.tokens.Issuers, issuer)
	}
	if cfg.Announce != nil {
		if out.announcer, err = openAnnouncer(ctx, cfg.Announce, kv); err != nil {
			return nil, err
		}
	}
	if h := cfg.HTTPS; h != nil {
		out.tokens.Audiences = append([]string{h.URL}, cfg.Addresses...)
		if h.Cert != "" {
			out.public = &publicCertificate{certFile: h.Cert, keyFile: h.Key}
			err = out.public.reload()
		}
	}
	return out, err
}

func (out *outside) secrets() []*environment.Environment {
	all := slices.Collect(maps.Values(out.environments))
	if out.announcer != nil {
		all = append(all, out.announcer.secret)
	}
	return all
}

func (out *outside) run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, env := range out.secrets() {
		wg.Go(func() { env.Run(ctx) })
	}
	if out.public != nil {
		out.public.run(ctx)
	}
}

func (out *outside) warnings() (list []error) {
	for _, env := range out.secrets() {
		list = append(list, env.Warnings()...)
	}
	for _, issuer := range out.tokens.Issuers {
		if err := issuer.Warning(); err != nil {
			list = append(list, err)
		}
	}
	if out.public != nil {
		list = append(list, out.public.warnings()...)
	}
	if out.fileLimit != nil {
		list = append(list, out.fileLimit)
	}
	return list
}
