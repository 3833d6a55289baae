package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/server/api"
	"github.com/mayfly-ca/mayfly/internal/server/config"
)

const (
	maxMetricsConnections = 100
	// spareFiles are kept for the store, the key holder, the metrics and outgoing calls.
	spareFiles = 256
)

// connectionLimits returns how many connections each listener takes. It lowers max_connections to fit the
// limit on open files, because a server with no file left can neither accept an operator nor use its store.
func connectionLimits(cfg *config.Config, files int) (grpc, https int) {
	usable := max(files-spareFiles, files/4)
	if cfg.HTTPS == nil {
		return min(cfg.MaxConnections, usable), 0
	}
	// Brokers and guards keep their connections to the gRPC listener open, so that listener gets the most.
	grpc = min(cfg.MaxConnections, usable-usable/4)
	return grpc, min(cfg.MaxConnections, usable-grpc)
}

// fileLimitWarning returns nil unless the limit on open files is below max_connections.
func fileLimitWarning(cfg *config.Config, files int) error {
	if files >= cfg.MaxConnections {
		return nil
	}
	grpc, https := connectionLimits(cfg, files)
	const message = "the server may open %d files, and max_connections is %d, so it takes only %d connections"
	return ca.Errorf(ca.Overloaded, message, files, cfg.MaxConnections, grpc+https).
		WithHint("raise the limit to %d (LimitNOFILE in systemd, or `ulimit -n`), or lower max_connections",
			filesNeeded(cfg))
}

func filesNeeded(cfg *config.Config) int {
	if cfg.HTTPS == nil {
		return cfg.MaxConnections + spareFiles
	}
	return 2*cfg.MaxConnections + spareFiles
}

func (s *Server) listen(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	add := func(name, address string, maxOpen int) error {
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			return fmt.Errorf("%w; stop what uses that address, or change it in mayfly.yaml", err)
		}
		s.listeners[name] = api.NewListener(l, maxOpen)
		return nil
	}
	files := fileLimit()
	grpc, https := connectionLimits(cfg, files)
	if files < filesNeeded(cfg) {
		log.Info("connections are limited by open files", "files", files, "grpc", grpc, "https", https)
	}
	if err := add("grpc", cfg.Listen, grpc); err != nil {
		return err
	}
	if cfg.HTTPS != nil {
		if err := add("https", cfg.HTTPS.Listen, https); err != nil {
			return err
		}
	}
	if cfg.Metrics != "" {
		return add("metrics", cfg.Metrics, maxMetricsConnections)
	}
	return nil
}
