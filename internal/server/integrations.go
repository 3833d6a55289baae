package server

import (
	"context"
	"sync"

	"golang.org/x/time/rate"

	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/server/authn"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/environment"
	"github.com/mayfly-ca/mayfly/internal/server/platform"
)

// integrations are the server's links to other systems: agent platforms, OIDC issuers, the receiver of announcements,
// and the CA behind a public HTTPS certificate. Their secrets and keys can change while the server runs.
type integrations struct {
	environments map[string]*environment.Environment
	tokens       *authn.Verifier
	certificate  *publicCertificate // nil if the HTTPS listener uses the CA's own certificate
	announcer    *announcer         // nil if requests for approval are not announced
}

func openIntegrations(ctx context.Context, cfg *config.Config, kv *vault.Client) (*integrations, error) {
	in := &integrations{
		environments: map[string]*environment.Environment{},
		tokens:       &authn.Verifier{Audiences: cfg.Addresses},
	}
	var err error
	sweeps := rate.NewLimiter(platform.SweepRate, 1)
	for name, env := range cfg.Environments {
		if in.environments[name], err = environment.Open(ctx, name, env, kv, sweeps); err != nil {
			return nil, err
		}
	}
	for _, issuerConfig := range cfg.Issuers {
		issuer, err := authn.NewIssuer(ctx, issuerConfig)
		if err != nil {
			return nil, err
		}
		in.tokens.Issuers = append(in.tokens.Issuers, issuer)
	}
	if cfg.Announce != nil {
		if in.announcer, err = openAnnouncer(ctx, cfg.Announce, kv); err != nil {
			return nil, err
		}
	}
	if cfg.HTTPS == nil {
		return in, nil
	}
	in.tokens.Audiences = append([]string{cfg.HTTPS.URL}, cfg.Addresses...)
	if cfg.HTTPS.Cert != "" {
		in.certificate = &publicCertificate{certFile: cfg.HTTPS.Cert, keyFile: cfg.HTTPS.Key}
		if err := in.certificate.reload(); err != nil {
			return nil, err
		}
	}
	return in, nil
}

// run keeps the secrets and the certificate current until ctx ends.
func (in *integrations) run(ctx context.Context) {
	var wg sync.WaitGroup
	for _, env := range in.environments {
		wg.Go(func() { env.Run(ctx) })
	}
	if in.announcer != nil {
		wg.Go(func() { in.announcer.secret.Run(ctx) })
	}
	if in.certificate != nil {
		wg.Go(func() { in.certificate.run(ctx) })
	}
	wg.Wait()
}

func (in *integrations) warnings() []error {
	var list []error
	for _, env := range in.environments {
		list = append(list, env.Warnings()...)
	}
	if in.announcer != nil {
		if err := in.announcer.secret.Warning(); err != nil {
			list = append(list, err)
		}
	}
	for _, issuer := range in.tokens.Issuers {
		if err := issuer.Warning(); err != nil {
			list = append(list, err)
		}
	}
	if in.certificate != nil {
		list = append(list, in.certificate.warnings()...)
	}
	return list
}
