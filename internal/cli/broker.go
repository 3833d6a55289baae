package cli

import (
	"context"
	"io"
	"log"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/broker"
	"github.com/mayfly-ca/mayfly/internal/broker/mcptools"
	"github.com/mayfly-ca/mayfly/internal/plumbing/child"
	"github.com/mayfly-ca/mayfly/internal/secret"
	"github.com/mayfly-ca/mayfly/internal/show"
)

const (
	tokenVariable = "MAYFLY_TOKEN"
	sessionHelp   = `

The session comes from an enrolment token, in $MAYFLY_TOKEN or --token-file, and its
key then exists only in this process. With no token, it is that of the home.`
)

// A brokering is one run of broker, run or mcp.
type brokering struct {
	*app

	tokenFile string
	server    serverFlags
	site      broker.Options
	tunnels   []string
}

func (a *app) brokering(cmd *cobra.Command) *brokering {
	b := &brokering{app: a, site: broker.Options{Owner: broker.Owner{UID: -1, GID: -1}}}
	cmd.Long += sessionHelp
	cmd.Flags().StringVar(&b.tokenFile, "token-file", "", "enrol with the token in `FILE`, or - for stdin; with --address and --pin, a workload's")
	b.server.add(cmd)
	cmd.MarkFlagsRequiredTogether("address", "pin")
	return b
}

func (b *brokering) addSiteFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&b.site.Dir, "dir", "", "keep the sockets and the tools' settings in `DIR` (default a new temporary one)")
	f.StringVar(&b.site.Listen, "listen", "", "serve the proxy at this `PORT` or ADDRESS:PORT, with no password (default a free port, with one)")
	f.StringArrayVar(&b.tunnels, "tunnel", nil, "also serve a tcp or postgres destination on a port, `DESTINATION=PORT`; repeat for more")
	f.BoolVar(&b.site.AllowRemote, "allow-remote", false, "let --listen and --tunnel be other than loopback; whoever reaches them acts as the session")
	_ = cmd.MarkFlagDirname("dir")
}

// withSite calls body while a site is served. The site's place is taken first,
// so that a mistake in it does not spend the token.
func (b *brokering) withSite(ctx context.Context, level slog.Level, body func(*broker.Broker, *broker.Endpoints) error) (err error) {
	if b.site.Tunnels, err = keyValues("tunnel", b.tunnels); err != nil {
		return err
	} else if err := b.site.Check(); err != nil {
		return usageError{err}
	}
	site, err := broker.NewEndpoints(ctx, b.site)
	if err != nil {
		return err
	}
	defer site.Close()
	return b.withBroker(ctx, level, func(session *broker.Broker) error {
		if err := site.Serve(session); err != nil {
			return err
		}
		return body(session, site)
	})
}

func (b *brokering) withBroker(ctx context.Context, level slog.Level, body func(*broker.Broker) error) error {
	if err := child.Shield(); err != nil {
		return err
	}
	collectLess()
	log.SetOutput(io.Discard) // The ssh-agent's library logs there, and the broker says it better.
	c, err := b.session(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	session, err := broker.Open(ctx, c, b.logger(level))
	if ca.ReasonOf(err) == ca.Forbidden {
		return ca.Errorf(ca.Forbidden, "this is not an agent's session").WithHint("give an enrolment token in $%s or --token-file, or the home of an agent", tokenVariable).WithCause(err)
	} else if err != nil {
		return err
	}
	return body(session)
}

func (b *brokering) session(ctx context.Context) (_ *client.Client, err error) {
	token, given := os.LookupEnv(tokenVariable)
	switch {
	case b.tokenFile == "-":
		token, err = b.readToken()
	case b.tokenFile != "":
		token, err = secret.Source{File: b.tokenFile}.Read()
	case given: // Even if it is empty, which must not pass for the home's session.
		token, err = secret.Source{Env: tokenVariable}.Read()
	case b.server.address != "":
		err = usagef("--address goes with a workload's token; add --token-file")
	default:
		return client.Open(b.home)
	}
	if err == nil {
		err = b.server.suits(token)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if b.server.address != "" {
		return client.Workload{Address: b.server.address, Pins: b.server.pins, Token: token}.Enroll(ctx)
	}
	c, err := client.Enroll(ctx, token)
	if ca.ReasonOf(err) == ca.TokenUsed {
		e := ca.AsError(err)
		return nil, e.WithHint("each start takes a new token, or else a home from `mayfly enroll` with $%s unset; %s", tokenVariable, e.Hint)
	}
	return c, err
}

func (a *app) brokerCommand() *cobra.Command {
	var group string
	cmd := &cobra.Command{
		Use:   "broker",
		Short: "Hold a session's credentials, and let an agent's tools use them",
		Long: `Broker serves an HTTP proxy, tunnels and an ssh-agent until it gets SIGINT or SIGTERM. It
prints the path of a file of variables, which points curl, psql, ssh and git at it.`,
		Example: "  mayfly broker --dir /run/mayfly/broker --group agents &\n  . /run/mayfly/broker/env && curl http://billing-api/invoices",
		Args:    arguments,
	}
	b := a.brokering(cmd)
	b.addSiteFlags(cmd)
	cmd.Flags().StringVar(&group, "group", "", "let the members of this `GROUP` use the folder too")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if group != "" {
			gid, err := child.LookupGroup(group)
			b.site.Owner.GID = int(gid)
			if err != nil {
				return usageError{err}
			}
		}
		ctx, stop := untilSignal(cmd.Context(), hangUp()...)
		defer stop()
		return b.withSite(ctx, slog.LevelInfo, func(session *broker.Broker, site *broker.Endpoints) error {
			env, s := filepath.Join(site.Dir(), broker.EnvFile), session.Session()
			a.logger(slog.LevelInfo).InfoContext(ctx, "serving", "agent", s.GetAgent(), "session", s.GetId(), "proxy", site.Proxy, "dir", site.Dir())
			if err := a.result(map[string]string{"env": env, "dir": site.Dir(), "proxy": site.Proxy, "session": s.GetId()}, show.Plain(env)+"\n"); err != nil {
				return err
			}
			<-ctx.Done()
			return nil
		})
	}
	return cmd
}

func (a *app) mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve a session's destinations as MCP tools, over stdio",
		Long:  "Mcp offers list_destinations, http_request and ssh_command. No tool returns a credential.",
		Args:  arguments,
	}
	b := a.brokering(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if b.tokenFile == "-" {
			return usagef("stdin is for the MCP client; give the token in a file, or in $%s", tokenVariable)
		}
		return b.withBroker(cmd.Context(), slog.LevelInfo, func(session *broker.Broker) error {
			return mcptools.Server(session).Run(cmd.Context(), &mcp.StdioTransport{})
		})
	}
	return cmd
}
