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
		Short: "Read an enrolment token on stdin and set up the home",
		Long: `Enroll makes a key, checks the CA against the pin in the token, and uses up the token. It reads
the token on stdin, because other users can read a command line. If the CA's reply was lost,
run the command again with the same token and home.

With --address and --pin, the token is a workload's OIDC token.`,
		Example: `  mayfly enroll --home agent < token.txt
  mayfly enroll --home agent --address ca.internal:7443 --pin sha256:3b4c… < /var/run/secrets/tokens/mayfly`,
		Args: argumentsInUsage,
		RunE: func(cmd *cobra.Command, _ []string) error {
			token, err := a.readToken()
			if err != nil {
				return err
			}
			if err := server.checkToken(token); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), callTimeout)
			defer cancel()
			var reply *pb.EnrollResponse
			if server.address != "" {
				workload := client.Workload{Address: server.address, Pins: server.pins, Token: token}
				reply, err = workload.EnrollHome(ctx, a.home)
			} else {
				reply, err = client.EnrollHome(ctx, a.home, token)
			}
			if err != nil {
				return err
			}
			return a.result(reply, show.Plain(enrolledText(reply))+"\n")
		},
	}
	server.add(cmd)
	cmd.MarkFlagsRequiredTogether("address", "pin")
	return cmd
}

func enrolledText(reply *pb.EnrollResponse) string {
	if g := reply.GetGuard(); g != nil {
		return fmt.Sprintf("Enrolled as guard %s of %s.", g.GetName(), g.GetDestination())
	}
	s := reply.GetSession()
	return fmt.Sprintf("Enrolled as %s, in session %s, until %s.", s.GetAgent(), s.GetId(), show.Time(s.GetExpiresAt()))
}
