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

The broker enrols with the token in $MAYFLY_TOKEN or --token-file, and the session's key then
exists only in this process. If there is no token, the broker uses the home's session.`
)

// A brokerRun is one run of a command that starts a broker: `broker`, `run` or `mcp`.
type brokerRun struct {
	*app

	tokenFile string
	server    serverFlags
	endpoints broker.Options
	tunnels   []string
}

// newBrokerRun adds to cmd the flags and the help that say where the session comes from.
func (a *app) newBrokerRun(cmd *cobra.Command) *brokerRun {
	b := &brokerRun{app: a, endpoints: broker.Options{Owner: broker.Owner{UID: -1, GID: -1}}}
	cmd.Long += sessionHelp
	cmd.Flags().StringVar(&b.tokenFile, "token-file", "",
		"enrol with the token in `FILE`, or - for stdin; with --address and --pin, it is a workload's OIDC token")
	b.server.add(cmd)
	cmd.MarkFlagsRequiredTogether("address", "pin")
	return b
}

func (b *brokerRun) addEndpointFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&b.endpoints.Dir, "dir", "",
		"keep the sockets and the tools' settings in `DIR` (default a new temporary one)")
	f.StringVar(&b.endpoints.Listen, "listen", "",
		"serve the proxy at this `PORT` or ADDRESS:PORT, with no password (default a free port, with a password)")
	f.StringArrayVar(&b.tunnels, "tunnel", nil,
		"also serve a tcp or postgres destination on a port, `DESTINATION=PORT`; repeat for more")
	f.BoolVar(&b.endpoints.AllowRemote, "allow-remote", false,
		"allow addresses other than loopback in --listen and --tunnel; whoever reaches them acts as the session")
	_ = cmd.MarkFlagDirname("dir")
}

// withEndpoints calls body while a broker serves its proxy, tunnels and ssh-agent. The folder and the ports are
// claimed before enrolling, so that a mistake in them does not use up the token.
func (b *brokerRun) withEndpoints(
	ctx context.Context, level slog.Level, body func(*broker.Broker, *broker.Endpoints) error,
) error {
	tunnels, err := keyValues("tunnel", b.tunnels)
	if err != nil {
		return err
	}
	b.endpoints.Tunnels = tunnels
	if err := b.endpoints.Check(); err != nil {
		return usageError{err}
	}
	endpoints, err := broker.NewEndpoints(ctx, b.endpoints)
	if err != nil {
		return err
	}
	defer endpoints.Close()
	return b.withBroker(ctx, level, func(session *broker.Broker) error {
		if err := endpoints.Serve(session); err != nil {
			return err
		}
		return body(session, endpoints)
	})
}

// withBroker calls body with a broker for the session. The broker logs at the given level.
func (b *brokerRun) withBroker(ctx context.Context, level slog.Level, body func(*broker.Broker) error) error {
	if err := child.Shield(); err != nil {
		return err
	}
	reduceGCFrequency()
	// The ssh-agent library writes to the standard logger, and the broker logs the same failures more clearly.
	log.SetOutput(io.Discard)
	c, err := b.sessionClient(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	session, err := broker.Open(ctx, c, b.logger(level))
	if ca.ReasonOf(err) == ca.Forbidden {
		return ca.Errorf(ca.Forbidden, "this is not an agent's session").
			WithHint("give an enrolment token in $%s or --token-file, or the home of an agent", tokenVariable).
			WithCause(err)
	}
	if err != nil {
		return err
	}
	return body(session)
}

// sessionClient enrols with the token if one was given. Otherwise it opens the home.
func (b *brokerRun) sessionClient(ctx context.Context) (_ *client.Client, err error) {
	token, given := os.LookupEnv(tokenVariable)
	switch {
	case b.tokenFile == "-":
		token, err = b.readToken()
	case b.tokenFile != "":
		token, err = secret.Source{File: b.tokenFile}.Read()
	case given: // An empty variable is an error, and must not select the home's session.
		token, err = secret.Source{Env: tokenVariable}.Read()
	case b.server.address != "":
		err = usagef("--address goes with a workload's token; add --token-file")
	default:
		return client.Open(b.home)
	}
	if err != nil {
		return nil, err
	}
	if err := b.server.checkToken(token); err != nil {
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
		return nil, e.WithHint(
			"each start takes a new token, or else a home from `mayfly enroll` with $%s unset; %s",
			tokenVariable, e.Hint)
	}
	return c, err
}

func (a *app) brokerCommand() *cobra.Command {
	var group string
	cmd := &cobra.Command{
		Use:   "broker",
		Short: "Hold a session's credentials, and let an agent's tools use them",
		Long: `Broker serves an HTTP proxy, tunnels and an ssh-agent until it gets SIGINT or SIGTERM. It prints
the path of a file of environment variables, which make curl, psql, ssh and git use the broker.`,
		Example: "  mayfly broker --dir /run/mayfly/broker --group agents &\n" +
			"  . /run/mayfly/broker/env && curl http://billing-api/invoices",
		Args: argumentsInUsage,
	}
	b := a.newBrokerRun(cmd)
	b.addEndpointFlags(cmd)
	cmd.Flags().StringVar(&group, "group", "", "let the members of this `GROUP` use the folder too")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if group != "" {
			gid, err := child.LookupGroup(group)
			if err != nil {
				return usageError{err}
			}
			b.endpoints.Owner.GID = int(gid)
		}
		ctx, stop := untilSignal(cmd.Context(), hangUpSignal()...)
		defer stop()
		return b.withEndpoints(ctx, slog.LevelInfo, func(session *broker.Broker, endpoints *broker.Endpoints) error {
			s := session.Session()
			a.logger(slog.LevelInfo).InfoContext(ctx, "serving",
				"agent", s.GetAgent(), "session", s.GetId(), "proxy", endpoints.Proxy, "dir", endpoints.Dir())
			env := filepath.Join(endpoints.Dir(), broker.EnvFile)
			summary := map[string]string{
				"env":     env,
				"dir":     endpoints.Dir(),
				"proxy":   endpoints.Proxy,
				"session": s.GetId(),
			}
			if err := a.result(summary, show.Plain(env)+"\n"); err != nil {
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
		Long: `Mcp offers the tools list_destinations, http_request and ssh_command. No tool returns a
credential.`,
		Args: argumentsInUsage,
	}
	b := a.newBrokerRun(cmd)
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
