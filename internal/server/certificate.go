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
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
)

const (
	reloadEvery = time.Second
	maxPEM      = 1 << 20
)

// A publicCertificate follows two files. They are seldom replaced in one step,
// so the last pair that fitted together is served until the next does.
type publicCertificate struct {
	certFile, keyFile string

	loaded  []byte // both files, as of current
	current atomic.Pointer[tls.Certificate]
	problem atomic.Pointer[error]
}

func (p *publicCertificate) reload() error {
	cert, certErr := textfile.ReadFile(p.certFile, maxPEM)
	key, keyErr := textfile.ReadFile(p.keyFile, maxPEM)
	err := errors.Join(certErr, keyErr)
	if both := slices.Concat(cert, key); err == nil && (p.loaded == nil || !bytes.Equal(both, p.loaded)) {
		var pair tls.Certificate
		if pair, err = tls.X509KeyPair(cert, key); err == nil {
			p.current.Store(&pair)
			p.loaded = both
		}
	}
	if err != nil {
		return fmt.Errorf("cert and key under https do not load: %w; give a PEM chain and its unencrypted key", err)
	}
	return nil
}

func (p *publicCertificate) run(ctx context.Context) {
	for {
		select {
		case <-time.After(reloadEvery):
			p.problem.Store(new(p.reload()))
		case <-ctx.Done():
			return
		}
	}
}

func (p *publicCertificate) warnings() (list []error) {
	if err := p.problem.Load(); err != nil && *err != nil {
		list = append(list, ca.Errorf(ca.SecretFailing, "%v", *err).WithHint("mend the files; the last good certificate is served meanwhile"))
	}
	if leaf := p.current.Load().Leaf; time.Until(leaf.NotAfter) < leaf.NotAfter.Sub(leaf.NotBefore)/6 {
		list = append(list, ca.Errorf(ca.Expiring, "the certificate in %s expires at %s", p.certFile, leaf.NotAfter.Format(time.RFC3339)).WithHint("renew it; it needs no restart"))
	}
	return list
}
