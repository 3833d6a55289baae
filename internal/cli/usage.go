package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/internal/plumbing/suggest"
)

// commandGroup returns a command that does nothing but hold subcommands.
func commandGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.ArbitraryArgs}
	cmd.FParseErrWhitelist.UnknownFlags = true // Such flags belong to a mistyped subcommand.
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var names []string
		for _, c := range cmd.Commands() {
			names = append(names, c.Name())
		}
		if len(args) == 0 && !cmd.HasParent() && len(os.Args) == 1 {
			return cmd.Help()
		}
		if len(args) == 0 {
			return usagef("a command is missing; choose from %s", strings.Join(names, ", "))
		}
		return usagef("unknown command %q; %s", args[0], suggest.From(args[0], names))
	}
	cmd.AddCommand(commands...)
	return cmd
}

// argumentsInUsage checks a command's arguments against the upper-case words that begin its usage line.
// A word in brackets is optional.
func argumentsInUsage(cmd *cobra.Command, args []string) error {
	var want []string
	for _, word := range strings.Fields(cmd.Use)[1:] {
		if word != strings.ToUpper(word) || strings.HasPrefix(word, "-") {
			break
		}
		want = append(want, word)
	}
	switch {
	case len(args) > len(want):
		// The extra argument is not quoted, because it may be a secret token that belongs on stdin.
		return fmt.Errorf("%s takes %d argument(s), and got %d", cmd.CommandPath(), len(want), len(args))
	case len(args) < len(want) && !strings.HasPrefix(want[len(args)], "["):
		return fmt.Errorf("%s is missing", want[len(args)])
	default:
		return nil
	}
}

// An exitStatus is an error that makes mayfly exit with that status and print nothing more. It is for a child
// process's status, and for a command that has already printed its verdict.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// A usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }
