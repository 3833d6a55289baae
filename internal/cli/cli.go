// Package cli is the mayfly command.
//
// Start reading at [Main] and app.root, which lists every command. Each command, or family of commands, has a file
// named after it. The shared parts are in usage.go, flags.go, input.go, output.go, listing.go and process.go.
//
// Results go to stdout and everything else to stderr. Commands that call the CA do so through package [client], as
// any other program would.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/broker"
	"github.com/mayfly-ca/mayfly/internal/plumbing/version"
	"github.com/mayfly-ca/mayfly/internal/secret"
)

// exitUsage is the exit status for a wrong command line. Package ca has the others.
const exitUsage = 2

const (
	// callTimeout bounds a command that makes a quick call or two.
	callTimeout = 30 * time.Second
	// completeTimeout bounds the call behind a shell completion.
	completeTimeout = 2 * time.Second
	// pollEvery is how often a command that waits for a change looks again.
	pollEvery = 200 * time.Millisecond
)

// mayBeEmpty lists the flags that accept an empty value. The CA judges a webhook's headers and an agent's reason
// itself. The two Vault flags default to environment variables, which an empty value overrides.
var mayBeEmpty = []string{"id", "timestamp", "signature", "why", "vault-namespace", "vault-ca-cert"}

// An app is one run of the command.
type app struct {
	stdin             *os.File
	stdout, stderr    io.Writer
	home              string // --home
	identityTokenFile string // --identity-token
	json              bool   // --json
	parsed            bool   // the command line was understood, so a later error is not a usage error
}

// Main runs the command and returns its exit status.
func Main() int {
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	cmd, err := a.root().ExecuteContextC(context.Background())
	if err == nil {
		return 0
	}
	status := ca.ReasonOf(err).Meaning().ExitStatus
	_, misuse := errors.AsType[usageError](err)
	if misuse || !a.parsed {
		a.printError(fmt.Errorf("%w\nRun `%s --help` for usage", err, cmd.CommandPath()))
		return exitUsage
	}
	// If the error also has a reason with a status of its own, that status wins.
	if explicit, ok := errors.AsType[exitStatus](err); ok && status == ca.ExitFailed {
		return int(explicit)
	}
	a.printError(err)
	return status
}

// root returns the tree of all commands.
func (a *app) root() *cobra.Command {
	root := commandGroup("mayfly", "A certificate authority for AI agents")
	root.Long = `Mayfly gives an agent, just in time, a certificate that names it, opens one
destination and expires in minutes. To try it, run "mayfly dev".

Exit status: 0 done, 1 failed, 2 wrong usage, 3 refused, 4 waiting for someone else.`
	root.Version = version.String()
	root.SilenceErrors = true
	root.SilenceUsage = true
	f := root.PersistentFlags()
	f.StringVar(&a.home, "home", "", "the `DIR` that holds the caller's key, and the CA's address and pins "+
		"(default $MAYFLY_HOME, else mayfly in the user's config folder)")
	f.StringVar(&a.identityTokenFile, "identity-token", "",
		"call with the OIDC token in `FILE`, not with the home's key (default $MAYFLY_IDENTITY_TOKEN_FILE)")
	f.BoolVar(&a.json, "json", false, "print results and errors as JSON")
	_ = root.MarkPersistentFlagDirname("home")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		// An empty value is most often a shell variable that was not set, so it must not count as an absent flag.
		cmd.Flags().Visit(func(f *pflag.Flag) {
			if f.Value.String() == "" && !slices.Contains(mayBeEmpty, f.Name) {
				err = fmt.Errorf("--%s is empty; give it a value or leave it out", f.Name)
			}
		})
		a.parsed = err == nil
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
		{"As an agent:", []*cobra.Command{
			a.enrollCommand(), a.destinationsCommand(), a.issueCommand(),
			a.runCommand(), a.brokerCommand(), a.mcpCommand(),
		}},
		{"As a control plane:", []*cobra.Command{
			a.keygenCommand(), a.sessionCommand(), a.webhookCommand(), a.bearerCommand(),
		}},
		{"As an approver:", []*cobra.Command{
			a.approvalsCommand(), a.approveCommand(), a.denyCommand(), a.consoleCommand(),
		}},
		{"As an operator:", []*cobra.Command{
			a.statusCommand(), a.policyCommand(), a.trustCommand(),
			a.rotateCommand(), a.revokeCommand(), a.auditCommand(),
		}},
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

// A clientFunc is the body of a command that talks to the CA.
type clientFunc func(ctx context.Context, c *client.Client, args []string) error

// withClient returns a command's RunE, which calls body with the home's client. A timeout of 0 means no limit.
func (a *app) withClient(timeout time.Duration, body clientFunc) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := client.Open(a.home)
		if err != nil && a.home == "" && os.Getenv(broker.DirVariable) != "" {
			return fmt.Errorf("behind a broker an agent has no home; "+
				"`curl http://%s/destinations` lists what it may reach, and how", broker.OwnHost)
		}
		if err != nil {
			return err
		}
		defer c.Close()
		if file := cmp.Or(a.identityTokenFile, os.Getenv("MAYFLY_IDENTITY_TOKEN_FILE")); file != "" {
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
