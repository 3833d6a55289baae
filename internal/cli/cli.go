// Package cli is the mayfly command.
//
// Results go to stdout and everything else to stderr. Client commands reach the
// CA through package client, as any other program would.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/broker"
	"github.com/mayfly-ca/mayfly/internal/plumbing/suggest"
	"github.com/mayfly-ca/mayfly/internal/plumbing/version"
	"github.com/mayfly-ca/mayfly/internal/secret"
)

// exitUsage is the exit status for a wrong command line. Package ca has the others.
const exitUsage = 2

const (
	// callTimeout bounds a command that makes a quick call or two.
	callTimeout     = 30 * time.Second
	completeTimeout = 2 * time.Second
)

// A webhook's headers are for the CA to judge, as is a reason, and these Vault flags default to variables.
var mayBeEmpty = []string{"id", "timestamp", "signature", "why", "vault-namespace", "vault-ca-cert"}

// An app is one run of the command.
type app struct {
	stdin          *os.File
	stdout, stderr io.Writer
	home           string
	tokenFile      string
	json           bool
	started        bool // the command line was understood
}

// Main runs the command and returns its exit status.
func Main() int {
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	cmd, err := a.root().ExecuteContextC(context.Background())
	if err == nil {
		return 0
	}
	status := ca.ReasonOf(err).Meaning().ExitStatus
	if _, misuse := errors.AsType[usageError](err); misuse || !a.started {
		status, err = exitUsage, fmt.Errorf("%w\nRun `%s --help` for usage", err, cmd.CommandPath())
	} else if passed, ok := errors.AsType[exitStatus](err); ok && status == ca.ExitFailed {
		return int(passed)
	}
	a.printError(err)
	return status
}

func (a *app) root() *cobra.Command {
	root := group("mayfly", "A certificate authority for AI agents")
	root.Long = `Mayfly gives an agent, just in time, a certificate that names it, opens one
destination and expires in minutes. To try it, run "mayfly dev".

Exit status: 0 done, 1 failed, 2 wrong usage, 3 refused, 4 waiting for someone else.`
	root.Version, root.SilenceErrors, root.SilenceUsage = version.String(), true, true
	root.PersistentFlags().StringVar(&a.home, "home", "", "the caller's `DIR`: its key, and the CA's address and pins (default $MAYFLY_HOME, else mayfly in the user's config folder)")
	root.PersistentFlags().StringVar(&a.tokenFile, "identity-token", "", "call with the OIDC token in `FILE`, not with the home's key (default $MAYFLY_IDENTITY_TOKEN_FILE)")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print results and errors as JSON")
	_ = root.MarkPersistentFlagDirname("home")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		// An empty value is most often a shell variable that was not set, and must not pass for no flag.
		cmd.Flags().Visit(func(f *pflag.Flag) {
			if f.Value.String() == "" && !slices.Contains(mayBeEmpty, f.Name) {
				err = fmt.Errorf("--%s is empty; give it a value or leave it out", f.Name)
			}
		})
		a.started = err == nil
		return err
	}
	for _, g := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Run a CA:", []*cobra.Command{
			a.devCommand(), a.initCommand(), a.serveCommand(),
			a.backupCommand(), a.restoreCommand(), a.recoverCommand(), a.moveCommand(),
		}},
		{"As an agent:", []*cobra.Command{a.enrollCommand(), a.destinationsCommand(), a.issueCommand(), a.runCommand(), a.brokerCommand(), a.mcpCommand()}},
		{"As a control plane:", []*cobra.Command{a.keygenCommand(), a.sessionCommand(), a.webhookCommand(), a.bearerCommand()}},
		{"As an approver:", []*cobra.Command{a.approvalsCommand(), a.approveCommand(), a.denyCommand(), a.consoleCommand()}},
		{"As an operator:", []*cobra.Command{a.statusCommand(), a.policyCommand(), a.trustCommand(), a.rotateCommand(), a.revokeCommand(), a.auditCommand()}},
		{"Beside a destination:", []*cobra.Command{a.guardCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: g.title, Title: g.title})
		for _, cmd := range g.commands {
			cmd.GroupID = g.title
			root.AddCommand(cmd)
		}
	}
	return root
}

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.ArbitraryArgs}
	cmd.FParseErrWhitelist.UnknownFlags = true // They belong to the command that was mistyped.
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var names []string
		for _, c := range cmd.Commands() {
			names = append(names, c.Name())
		}
		if len(args) == 0 && !cmd.HasParent() && len(os.Args) == 1 {
			return cmd.Help()
		} else if len(args) == 0 {
			return usagef("a command is missing; choose from %s", strings.Join(names, ", "))
		}
		return usagef("unknown command %q; %s", args[0], suggest.From(args[0], names))
	}
	cmd.AddCommand(commands...)
	return cmd
}

// arguments requires the arguments that a command's usage line names.
func arguments(cmd *cobra.Command, args []string) error {
	var want []string
	for _, word := range strings.Fields(cmd.Use)[1:] {
		if word != strings.ToUpper(word) || strings.HasPrefix(word, "-") {
			break
		}
		want = append(want, word)
	}
	switch {
	case len(args) > len(want):
		// Not quoted: it may be a token that belongs on stdin.
		return fmt.Errorf("%s takes %d argument(s), and got %d", cmd.CommandPath(), len(want), len(args))
	case len(args) < len(want) && !strings.HasPrefix(want[len(args)], "["):
		return fmt.Errorf("%s is missing", want[len(args)])
	default:
		return nil
	}
}

// An exitStatus is that of another program, which has said what there is to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// A usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// A clientFunc is the body of a command that talks to the CA.
type clientFunc func(ctx context.Context, c *client.Client, args []string) error

// withClient runs body with the home's client, for at most timeout; 0 is no limit.
func (a *app) withClient(timeout time.Duration, body clientFunc) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := client.Open(a.home)
		if err != nil && a.home == "" && os.Getenv(broker.DirVariable) != "" {
			return fmt.Errorf("behind a broker an agent has no home; `curl http://%s/destinations` lists what it may reach, and how", broker.OwnHost)
		} else if err != nil {
			return err
		}
		defer c.Close()
		if file := cmp.Or(a.tokenFile, os.Getenv("MAYFLY_IDENTITY_TOKEN_FILE")); file != "" {
			c.IdentityToken = secret.Source{File: file}.Read
		}
		ctx := cmd.Context()
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		return body(ctx, c, args)
	}
}
