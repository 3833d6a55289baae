package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/internal/server"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/deploy"
	"github.com/mayfly-ca/mayfly/internal/show"
	"github.com/mayfly-ca/mayfly/internal/store"
)

func (a *app) moveCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "move URL",
		Short: "Move a deployment from SQLite to PostgreSQL",
		Long: `Stop the server first. Move copies everything into the empty PostgreSQL database at URL, in one
transaction, and renames the SQLite file. Put the password in $PGPASSWORD, not in the URL.`,
		Example: "  mayfly move postgres://mayfly@db.internal/mayfly --config /var/lib/mayfly/mayfly.yaml",
		Args:    argumentsInUsage,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := store.CheckURL(args[0]); err != nil {
				return usageError{err}
			}
			cfg, err := config.Load(path)
			if err != nil {
				return err
			}
			rows := map[string]int64{}
			kept, err := server.Move(cmd.Context(), cfg, args[0], func(table string, n int64) {
				rows[table] = n
				if !a.json {
					a.notef("Copied %d row(s) of %s.", n, table)
				}
			})
			if err != nil {
				return err
			}
			text := show.Plain("Moved. The old file is now "+kept+". In "+path+", set") + "\n\n" +
				show.Plain(fmt.Sprintf("  store: %q", args[0])) + "\n"
			return a.result(map[string]any{"rows": rows, "old_file": kept}, text)
		},
	}
	cmd.Flags().StringVar(&path, "config", deploy.ConfigFile, "the configuration `FILE`")
	return cmd
}
