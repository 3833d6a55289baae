package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) enrollCommand() *cobra.Command {
	var server serverFlags
	cmd := &cobra.Command{
		Use:   "enroll",
		Short: "Read an enrolment token on stdin and fill the home",
		Long: `Enroll makes a key, checks the CA against the token's pin, and spends the token.
The token comes on stdin, because other users can read a command line. If a
reply was lost, run it again with the same token and home.

With --address and --pin, the token is a workload's OIDC token.`,
		Example: "  mayfly enroll --home agent < token.txt\n  mayfly enroll --home agent --address ca.internal:7443 --pin sha256:3b4c… < /var/run/secrets/tokens/mayfly",
		Args:    arguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			token, err := a.readToken()
			if err == nil {
				err = server.suits(token)
			}
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), callTimeout)
			defer cancel()
			var reply *pb.EnrollResponse
			if server.address != "" {
				reply, err = client.Workload{Address: server.address, Pins: server.pins, Token: token}.EnrollHome(ctx, a.home)
			} else {
				reply, err = client.EnrollHome(ctx, a.home, token)
			}
			if err != nil {
				return err
			}
			if g := reply.GetGuard(); g != nil {
				return a.result(reply, show.Plain("Enrolled as guard "+g.GetName()+" of "+g.GetDestination()+".")+"\n")
			}
			s := reply.GetSession()
			return a.result(reply, show.Plain(fmt.Sprintf("Enrolled as %s, in session %s, until %s.", s.GetAgent(), s.GetId(), show.Time(s.GetExpiresAt())))+"\n")
		},
	}
	server.add(cmd)
	cmd.MarkFlagsRequiredTogether("address", "pin")
	return cmd
}
