package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/internal/server"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/deploy"
	"github.com/mayfly-ca/mayfly/internal/show"
)

func (a *app) backupCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "backup DIR",
		Short: "Copy the database and the key files, and check the copy",
		Long: `Backup writes the configuration file, the database and the key folder's keys to the new folder
DIR. It works while the server runs, on SQLite and on PostgreSQL. It then checks the copy's tables,
its ledger and its keys. Keys that are in Vault are not copied.`,
		Example: "  mayfly backup /mnt/backups/2027-01-31 --config /var/lib/mayfly/mayfly.yaml",
		Args:    argumentsInUsage,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := config.Load(path)
			if err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			backup, err := server.Backup(ctx, cfg, path, args[0])
			if err != nil {
				return err
			}
			text := fmt.Sprintf("Wrote and checked %s. Its ledger ends at record %d.\n",
				show.Plain(args[0]), backup.LastRecord)
			if cfg.Vault != nil {
				text += "The keys are in Vault, and are not in this backup. Back Vault up next.\n"
			} else {
				text += fmt.Sprintf("It holds %d private keys, with which anyone can act as the CA. Protect it.\n",
					backup.Keys)
			}
			summary := map[string]any{"folder": args[0], "last_record": backup.LastRecord, "keys": backup.Keys}
			return a.result(summary, text)
		},
	}
	cmd.Flags().StringVar(&path, "config", deploy.ConfigFile, "the configuration `FILE`")
	return cmd
}

func (a *app) restoreCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "restore DIR",
		Short: "Put a backup's database and key files back",
		Long: `Stop every server first. Restore copies the database of the backup in DIR to the store that the
configuration names, and adds the keys that the key folder lacks. It overwrites nothing: the SQLite
file must not exist, and a PostgreSQL database must be empty. Run "mayfly recover" afterwards.`,
		Example: "  mayfly restore /mnt/backups/2027-01-31 --config /var/lib/mayfly/mayfly.yaml",
		Args:    argumentsInUsage,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := config.Load(path)
			if err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			keys, err := server.Restore(ctx, cfg, args[0])
			if err != nil {
				return err
			}
			text := fmt.Sprintf("Restored the database and %d key(s).\n", keys)
			text += "No server starts until you run `mayfly recover`.\n"
			return a.result(map[string]any{"keys": keys}, text)
		},
	}
	cmd.Flags().StringVar(&path, "config", deploy.ConfigFile, "the configuration `FILE`")
	return cmd
}
