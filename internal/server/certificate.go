package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
)

const (
	certificateReloadInterval = time.Second
	maxPEM                    = 1 << 20
)

// A publicCertificate is the HTTPS listener's certificate and key, reloaded from two files. The files are seldom
// replaced in one step, so the last matching pair is served until the files match again.
type publicCertificate struct {
	certFile, keyFile string

	loaded  []byte // the contents of both files when current was loaded
	current atomic.Pointer[tls.Certificate]
	problem atomic.Pointer[error] // the result of the latest reload
}

func (p *publicCertificate) reload() error {
	if err := p.load(); err != nil {
		return fmt.Errorf("cert and key under https do not load: %w; give a PEM chain and its unencrypted key", err)
	}
	return nil
}

func (p *publicCertificate) load() error {
	cert, certErr := textfile.ReadFile(p.certFile, maxPEM)
	key, keyErr := textfile.ReadFile(p.keyFile, maxPEM)
	if err := errors.Join(certErr, keyErr); err != nil {
		return err
	}
	contents := slices.Concat(cert, key)
	if p.loaded != nil && bytes.Equal(contents, p.loaded) {
		return nil
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return err
	}
	p.current.Store(&pair)
	p.loaded = contents
	return nil
}

func (p *publicCertificate) run(ctx context.Context) {
	for sleep.For(ctx, certificateReloadInterval) {
		p.problem.Store(new(p.reload()))
	}
}

// warnings reports a failed reload, and a certificate that is in the last sixth of its lifetime.
func (p *publicCertificate) warnings() []error {
	var list []error
	if err := p.problem.Load(); err != nil && *err != nil {
		list = append(list, ca.Errorf(ca.SecretFailing, "%v", *err).
			WithHint("fix the files; the last good certificate is served meanwhile"))
	}
	leaf := p.current.Load().Leaf
	if lifetime := leaf.NotAfter.Sub(leaf.NotBefore); time.Until(leaf.NotAfter) < lifetime/6 {
		expiry := leaf.NotAfter.Format(time.RFC3339)
		list = append(list, ca.Errorf(ca.Expiring, "the certificate in %s expires at %s", p.certFile, expiry).
			WithHint("renew it; it needs no restart"))
	}
	return list
}
