package cli

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/guard"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) guardCommand() *cobra.Command {
	var opts guard.Options
	maxStale := durationFlag(client.DefaultMaxStale)
	cmd := &cobra.Command{
		Use:   "guard",
		Short: "Keep a server's roots, revocations and host certificate current",
		Long: `Guard runs beside one server of a destination. Its home must have been enrolled with a token from
"guard add". It writes the destination's roots to --dir, reloads the server, checks which roots the
server then trusts, and confirms them to the CA. A rotation waits for that confirmation. For sshd,
the guard also maintains a revocation list.

"mayfly trust DESTINATION --for SERVER --guard" prints the matching configuration for the server.`,
		Example: `  mayfly guard --home /var/lib/mayfly-guard --server 127.0.0.1:443 --reload 'nginx -s reload' --check
  mayfly guard --home /var/lib/mayfly-guard --host-cert --reload 'systemctl reload ssh'`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unknown command %.20q; choose from add, list, remove and exec, "+
					"or give only flags to run a guard", args[0])
			}
			return nil
		},
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, _ []string) error {
			ctx, stop := untilSignal(ctx)
			defer stop()
			opts.MaxStale = time.Duration(maxStale)
			return guard.Run(ctx, c, opts, a.logger(slog.LevelInfo))
		}),
	}
	f := cmd.Flags()
	f.StringVar(&opts.Dir, "dir", guard.DefaultDir, "keep the files in `DIR`")
	f.StringVar(&opts.Server, "server", "", "the `HOST:PORT` at which to check what the server has loaded "+
		"(for sshd, by default where it listens)")
	f.StringVar(&opts.Reload, "reload", "", "the shell `COMMAND` that makes the server read its files")
	f.BoolVar(&opts.AnswerChecks, "check", false, "x509: answer nginx's per-request check on DIR/DESTINATION.sock")
	f.StringArrayVar(&opts.CheckPaths, "check-path", []string{"/"},
		"with --check, test at this `PATH` that nginx asks the guard; repeat for more")
	f.StringVar(&opts.NginxConfig, "nginx-config", "",
		"with --check, nginx's main configuration `FILE`, if it is not "+guard.DefaultNginxConfig)
	f.Var(&maxStale, "max-stale", "with --check, refuse every request once the CA has been silent for this long")
	f.BoolVar(&opts.KeepHostCert, "host-cert", false,
		"get and renew a TLS server certificate or an SSH host certificate")
	f.StringVar(&opts.KeyGroup, "host-cert-group", "",
		"x509: let this `GROUP` read the server's key, as PostgreSQL needs")
	f.StringVar(&opts.HostKey, "host-key", "/etc/ssh/ssh_host_ed25519_key.pub", "ssh: the public key `FILE` to certify")
	f.StringVar(&opts.SSHDConfig, "sshd-config", "/etc/ssh/sshd_config", "ssh: sshd's configuration `FILE`")
	cmd.AddCommand(a.guardAddCommand(), a.guardListCommand(), a.guardRemoveCommand(), guardExecCommand())
	return cmd
}

func (a *app) guardAddCommand() *cobra.Command {
	var hosts []string
	cmd := &cobra.Command{
		Use:   "add DESTINATION --host NAME",
		Short: "Print the enrolment token of a new guard",
		Long:  "Add prints a token that works once, within 10 minutes. The guard is named after the first host.",
		Example: "  mayfly guard add billing-api --host billing.internal | " +
			"ssh billing.internal mayfly enroll --home /var/lib/mayfly-guard",
		Args: argumentsInUsage,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, args []string) error {
			reply, err := c.API.AddGuard(ctx, &pb.AddGuardRequest{Destination: args[0], Hosts: hosts})
			if err != nil {
				return err
			}
			return a.result(reply, show.Plain(reply.GetToken())+"\n")
		}),
	}
	cmd.Flags().StringSliceVar(&hosts, "host", nil,
		"a `NAME` or address of the server, which the destination's hosts must cover; repeat for more")
	requireFlags(cmd, "host")
	return cmd
}

func (a *app) guardListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list [DESTINATION]",
		Short: "List the guards, and the roots and revocations that their servers have",
		Args:  argumentsInUsage,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, args []string) error {
			reply, err := c.API.ListGuards(ctx, &pb.ListGuardsRequest{Destination: strings.Join(args, "")})
			if err != nil {
				return err
			}
			if len(reply.GetGuards()) == 0 && !a.json {
				a.notef("There is no guard; `mayfly guard add` makes one.")
			}
			return a.result(reply, guardsText(reply.GetGuards()))
		}),
	}
}

func guardsText(guards []*pb.Guard) string {
	if len(guards) == 0 {
		return ""
	}
	rows := [][]string{
		{"GUARD", "DESTINATION", "STATE", "REPORTED", "ROOTS", "REVOCATIONS", "HOST CERTIFICATE", "PROBLEM"},
	}
	for _, g := range guards {
		r := g.GetReport()
		roots := strings.Trim(fmt.Sprint(r.GetRoots()), "[]")
		host := ""
		if r.GetHostGeneration() != 0 {
			host = fmt.Sprintf("generation %d, until %s", r.GetHostGeneration(), show.Time(r.GetHostExpiresAt()))
		}
		rows = append(rows, []string{
			g.GetName(), g.GetDestination(), g.GetState(), show.Time(g.GetReportedAt()),
			roots, g.GetRevocations(), host, r.GetProblem(),
		})
	}
	return table(rows...)
}

func (a *app) guardRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove DESTINATION NAME",
		Short: "Remove a guard, so that no rotation waits for it",
		Args:  argumentsInUsage,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, args []string) error {
			reply, err := c.API.RemoveGuard(ctx, &pb.RemoveGuardRequest{Destination: args[0], Name: args[1]})
			if err != nil {
				return err
			}
			return a.result(reply, show.Plain("Removed guard "+args[1]+" of "+args[0]+".")+"\n")
		}),
	}
}

func guardExecCommand() *cobra.Command {
	var socket string
	cmd := &cobra.Command{
		Use:   "exec --socket FILE",
		Short: "Run as sshd's ForceCommand: record each command, and end it on revocation",
		Args:  argumentsInUsage,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := guard.Exec(cmd.Context(), socket)
			if err == nil && status != 0 {
				return exitStatus(status)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&socket, "socket", "", "the guard's socket, DIR/DESTINATION.sock")
	requireFlags(cmd, "socket")
	return cmd
}
