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
		Long: `Run starts a broker, and then the command, with environment variables that make curl, psql, ssh
and git use the broker. The command gets no token, home or credential. Run forwards signals to the
command, and exits with the command's status.`,
		Example: `  MAYFLY_TOKEN=$(mayfly session start invoice-bot) mayfly run -- curl http://billing-api/invoices
  mayfly run --token-file token --user agent -- python agent.py`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("COMMAND is missing")
			}
			return nil
		},
	}
	b := a.newBrokerRun(cmd)
	b.addEndpointFlags(cmd)
	cmd.Flags().StringVar(&name, "user", "",
		"run the command as this `USER`, a name or a number; only root can do this")
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var as *child.User
		if name != "" {
			if as, err = child.LookupUser(name); err != nil {
				return usageError{err}
			}
			if os.Geteuid() != 0 {
				return usagef("only root can run a command as another user")
			}
			b.endpoints.Owner.UID = int(as.UID)
		}
		// The command is looked up first, so that a mistyped name does not use up the token.
		if _, err := exec.LookPath(args[0]); err != nil {
			return a.childExited(child.StatusOf(err), err)
		}
		ctx := cmd.Context()
		return b.withEndpoints(ctx, slog.LevelWarn, func(_ *broker.Broker, endpoints *broker.Endpoints) error {
			env := commandEnviron(endpoints, as)
			// The command itself may be ssh, so it is looked up on the PATH that the broker provides.
			if err := os.Setenv("PATH", endpoints.Path(os.Getenv("PATH"))); err != nil {
				return err
			}
			command := exec.CommandContext(ctx, args[0], args[1:]...)
			command.Env = env
			command.Stdin, command.Stdout, command.Stderr = a.stdin, a.stdout, a.stderr
			return a.childExited(child.Run(command, as))
		})
	}
	return cmd
}

// commandEnviron returns this process's environment without Mayfly's own variables or any enrolment token, and with the
// broker's variables added. If a name appears twice, the last value counts.
func commandEnviron(endpoints *broker.Endpoints, as *child.User) []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "MAYFLY_") || strings.Contains(variable, "mftok_")
	})
	if as != nil {
		env = append(env, "HOME="+as.Home, "USER="+as.Name, "LOGNAME="+as.Name)
	}
	return append(env, endpoints.Environ(os.Getenv)...)
}

// childExited prints err, if there is one, and passes on the child's exit status.
func (a *app) childExited(status int, err error) error {
	if err != nil {
		a.printError(err)
	}
	if status == 0 {
		return nil
	}
	return exitStatus(status)
}
