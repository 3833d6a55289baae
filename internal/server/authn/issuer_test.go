package authn

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
)

func TestAnIssuerThatRecoversMeanwhilePassesNoToken(t *testing.T) {
	var (
		i    Issuer
		wg   sync.WaitGroup
		over atomic.Bool
	)
	now := time.Now()
	down, up := &keyCache{tried: now, err: errors.New("down")}, &keyCache{tried: now, fetched: now}
	i.cache.Store(down)
	wg.Go(func() {
		for !over.Load() {
			i.cache.Store(up)
			i.cache.Store(down)
		}
	})
	defer wg.Wait()
	defer over.Store(true)
	unsigned := &jose.JSONWebSignature{Signatures: make([]jose.Signature, 1)}
	for range 200_000 {
		if _, err := i.verify(t.Context(), unsigned, now); err == nil {
			t.Fatal("no key signed the token, and there is no error")
		}
	}
}
