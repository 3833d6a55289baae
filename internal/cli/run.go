package cli

import (
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/internal/broker"
	"github.com/mayfly-ca/mayfly/internal/plumbing/child"
)

func (a *app) runCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run a command with a broker of its own",
		Long: `Run starts a broker, and the command with variables that point curl, psql, ssh and git at
it. The command gets no token, home or credential. Run passes on signals and the exit status.`,
		Example: `  MAYFLY_TOKEN=$(mayfly session start invoice-bot) mayfly run -- curl http://billing-api/invoices
  mayfly run --token-file token --user agent -- python agent.py`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("COMMAND is missing")
			}
			return nil
		},
	}
	b := a.brokering(cmd)
	b.addSiteFlags(cmd)
	cmd.Flags().StringVar(&name, "user", "", "run the command as this `USER`, a name or a number; this takes root")
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var as *child.User
		if name != "" {
			if as, err = child.LookupUser(name); err != nil {
				return usageError{err}
			} else if os.Geteuid() != 0 {
				return usagef("only root can run a command as another user")
			}
			b.site.Owner.UID = int(as.UID)
		}
		// Before the token is spent.
		if _, err := exec.LookPath(args[0]); err != nil {
			return a.ended(child.StatusOf(err), err)
		}
		return b.withSite(cmd.Context(), slog.LevelWarn, func(_ *broker.Broker, site *broker.Endpoints) error {
			env := commandEnviron(site, as)
			// The command itself may be ssh.
			if err := os.Setenv("PATH", site.Path(os.Getenv("PATH"))); err != nil {
				return err
			}
			command := exec.CommandContext(cmd.Context(), args[0], args[1:]...)
			command.Env, command.Stdin, command.Stdout, command.Stderr = env, a.stdin, a.stdout, a.stderr
			return a.ended(child.Run(command, as))
		})
	}
	return cmd
}

// commandEnviron is this process's, with the site's variables in place of all of Mayfly's. Of two with one name the last counts.
func commandEnviron(site *broker.Endpoints, as *child.User) []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "MAYFLY_") || strings.Contains(variable, "mftok_")
	})
	if as != nil {
		env = append(env, "HOME="+as.Home, "USER="+as.Name, "LOGNAME="+as.Name)
	}
	return append(env, site.Environ(os.Getenv)...)
}

func (a *app) ended(status int, err error) error {
	if err != nil {
		a.printError(err)
	}
	if status == 0 {
		return nil
	}
	return exitStatus(status)
}
