package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) sessionCommand() *cobra.Command {
	return commandGroup("session", "Start, list and end agents' sessions",
		a.sessionStartCommand(), a.sessionListCommand(), a.sessionEndCommand())
}

func (a *app) sessionStartCommand() *cobra.Command {
	var (
		anchors []string
		ttl     durationFlag
		req     pb.StartSessionRequest
	)
	cmd := &cobra.Command{
		Use:   "start [AGENT]",
		Short: "Start a session and print its enrolment token",
		Long: `Start prints an enrolment token that works once, within 10 minutes. The token is all that the
agent's sandbox needs.

With --platform-session, starting again gives the same session a new token. If the environment has
an environment key, leave AGENT out: the CA asks the platform which agent it is.`,
		Example: "  mayfly session start invoice-bot --anchor customer=acme | mayfly enroll --home agent\n" +
			"  mayfly session start --environment prod --platform-session sesn_011CZkZA",
		Args: argumentsInUsage,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, args []string) (err error) {
			req.Agent = strings.Join(args, "")
			if req.GetAgent() == "" && req.GetPlatformSession() == "" {
				return usagef("AGENT is missing")
			}
			if req.Anchors, err = keyValues("anchor", anchors); err != nil {
				return err
			}
			req.Ttl = durationpb.New(time.Duration(ttl))
			reply, err := c.API.StartSession(ctx, &req)
			if err != nil {
				return err
			}
			if !a.json {
				s := reply.GetSession()
				a.notef("Session %s of %s lasts until %s. This token works once, until %s.",
					s.GetId(), s.GetAgent(), show.Time(s.GetExpiresAt()), show.Time(reply.GetTokenExpiresAt()))
			}
			return a.result(reply, show.Plain(reply.GetToken())+"\n")
		}),
	}
	cmd.Flags().StringArrayVar(&anchors, "anchor", nil,
		"a fact about this run, `KEY=VALUE`, that the agent cannot change; repeat for more")
	cmd.Flags().Var(&ttl, "ttl", "how long the session lasts, up to 7d (default 8h)")
	cmd.Flags().StringVar(&req.Environment, "environment", "", "the `NAME` of the platform session's environment")
	cmd.Flags().StringVar(&req.PlatformSession, "platform-session", "", "the platform's `ID` for this run")
	cmd.MarkFlagsRequiredTogether("environment", "platform-session")
	return cmd
}

func (a *app) sessionListCommand() *cobra.Command {
	var (
		req   pb.ListSessionsRequest
		limit int
	)
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List live sessions, newest first",
		Args:  argumentsInUsage,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, _ []string) error {
			return listing[*pb.Session]{
				name: "sessions",
				header: []string{
					"SESSION", "AGENT", "STATE", "STARTED", "EXPIRES", "BY", "PLATFORM SESSION", "ANCHORS",
				},
				row: sessionRow,
				fetch: func(ctx context.Context, size int32, token string) ([]*pb.Session, string, error) {
					req.PageSize, req.PageToken = size, token
					reply, err := c.API.ListSessions(ctx, &req)
					return reply.GetSessions(), reply.GetNextPageToken(), err
				},
			}.print(ctx, a, limit)
		}),
	}
	cmd.Flags().StringVar(&req.Agent, "agent", "", "only the sessions of this `AGENT`")
	cmd.Flags().BoolVar(&req.All, "all", false, "also show ended and expired sessions")
	cmd.Flags().IntVar(&limit, "limit", 0, "show at most `N` sessions (default all)")
	return cmd
}

func sessionRow(s *pb.Session) []string {
	return []string{
		s.GetId(), s.GetAgent(), s.GetState(), show.Time(s.GetStartedAt()), show.Time(s.GetExpiresAt()),
		s.GetStartedBy(), s.GetPlatformSession(), show.Pairs(s.GetAnchors()),
	}
}

func (a *app) sessionEndCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "end ID",
		Short: "End a session",
		Long: `Once the command returns, the session gets no further credential. Guards refuse the certificates
that it already has. On a server with no guard, they work until they expire.`,
		Args: argumentsInUsage,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, args []string) error {
			reply, err := c.API.EndSession(ctx, &pb.EndSessionRequest{Id: args[0]})
			if err != nil {
				return err
			}
			s := reply.GetSession()
			return a.result(reply, show.Plain("Ended session "+s.GetId()+" of "+s.GetAgent()+".")+"\n")
		}),
	}
}
