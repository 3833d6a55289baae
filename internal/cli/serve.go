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
		Use:   "serve",
		Short: "Run the CA",
		Long: `Serve runs the CA until it gets SIGINT or SIGTERM, and then lets the calls in progress finish.
It logs to stderr. With --json, the log is in JSON.`,
		Example: "  mayfly serve --config /var/lib/mayfly/mayfly.yaml",
		Args:    argumentsInUsage,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(path)
			if err != nil {
				return err
			}
			cfg.ReplaceUnsafeRoot = replaceRoot
			if profile != "" {
				f, err := os.Create(profile)
				if err != nil {
					return err
				}
				if err := pprof.StartCPUProfile(f); err != nil {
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
			s, err := startServer(ctx, cfg, log)
			if err != nil {
				return err
			}
			_, pins := s.CA.Roots()
			log.Info("serving", "listen", cfg.Listen, "address", cfg.Address, "url", cfg.URL(),
				"pin", strings.Join(pins, ","), "keys", s.CA.KeyHolder())
			return s.Wait(ctx)
		},
	}
	cmd.Flags().StringVar(&path, "config", deploy.ConfigFile, "the configuration `FILE`")
	cmd.Flags().StringVar(&profile, "cpu-profile", "", "write a profile of the whole run to `FILE`, for go tool pprof")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "log every call")
	cmd.Flags().BoolVar(&replaceRoot, "replace-unsafe-root", false, replaceKeysUsage)
	return cmd
}

// startServer starts a server, and writes the CA's pins to the operator's home that lies beside its configuration.
func startServer(ctx context.Context, cfg *config.Config, log *slog.Logger) (*server.Server, error) {
	reduceGCFrequency()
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

// withCause adds an error's private cause to its message. It is only for commands that read the server's
// configuration, because their user is entitled to see the cause.
func withCause(err error) error {
	if e, ok := errors.AsType[*ca.Error](err); ok && e.Unwrap() != nil {
		return fmt.Errorf("%w: %v", err, e.Unwrap()) //nolint:errorlint // The cause is already in the chain.
	}
	return err
}
