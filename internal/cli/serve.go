package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/pprof"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/server"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/deploy"
)

const replaceKeysUsage = "replace the CA's own root, or the ledger's key, if it is missing, exportable or expired; " +
	"after a new root, every home must be pinned again"

func (a *app) serveCommand() *cobra.Command {
	var (
		path, profile        string
		replaceRoot, verbose bool
	)
	cmd := &cobra.Command{
		Use:     "serve",
		Short:   "Run the CA",
		Long:    "Serve runs the CA until it gets SIGINT or SIGTERM, and then lets calls finish. It logs to stderr, as JSON with --json.",
		Example: "  mayfly serve --config /var/lib/mayfly/mayfly.yaml",
		Args:    arguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(path)
			if err != nil {
				return err
			}
			cfg.ReplaceUnsafeRoot = replaceRoot
			if profile != "" {
				f, err := os.Create(profile)
				if err == nil {
					err = pprof.StartCPUProfile(f)
				}
				if err != nil {
					return err
				}
				defer pprof.StopCPUProfile()
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			log := a.logger(slog.LevelInfo)
			if verbose {
				log = a.logger(slog.LevelDebug)
			}
			s, err := start(ctx, cfg, log)
			if err != nil {
				return err
			}
			_, pins := s.CA.Roots()
			log.Info("serving", "listen", cfg.Listen, "address", cfg.Address, "url", cfg.URL(), "pin", strings.Join(pins, ","), "keys", s.CA.KeyHolder())
			return s.Wait(ctx)
		},
	}
	cmd.Flags().StringVar(&path, "config", deploy.ConfigFile, "the configuration `FILE`")
	cmd.Flags().StringVar(&profile, "cpu-profile", "", "write a profile of the whole run to `FILE`, for go tool pprof")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "log every call")
	cmd.Flags().BoolVar(&replaceRoot, "replace-unsafe-root", false, replaceKeysUsage)
	return cmd
}

// start starts a server, and pins the operator's home beside its configuration.
func start(ctx context.Context, cfg *config.Config, log *slog.Logger) (*server.Server, error) {
	collectLess()
	s, err := server.Start(ctx, cfg, log)
	if err != nil {
		return nil, withCause(err)
	}
	_, pins := s.CA.Roots()
	if err := deploy.PinOperator(cfg, pins); err != nil {
		log.WarnContext(ctx, "cannot pin the operator's home; use `mayfly keygen --address --pin`", "cause", err)
	}
	return s, nil
}

// withCause is for whoever has the server's configuration, and so may see it.
func withCause(err error) error {
	if e, ok := errors.AsType[*ca.Error](err); ok && e.Unwrap() != nil {
		return fmt.Errorf("%w: %v", err, e.Unwrap()) //nolint:errorlint // The cause is already in the chain.
	}
	return err
}
