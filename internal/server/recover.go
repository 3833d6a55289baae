package server

import (
	"context"

	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/server/config"
)

// Recover runs [engine.Recover] on a deployment, and then records that its database may be served again.
func Recover(ctx context.Context, cfg *config.Config, anew bool) (*engine.Recovery, error) {
	s, err := openStorage(ctx, cfg, nil)
	if err != nil {
		return nil, err
	}
	defer s.store.Close()
	recovery, err := engine.Recover(ctx, s.Config, anew)
	if err != nil {
		return nil, err
	}
	return recovery, s.store.MarkRecovered(ctx)
}
