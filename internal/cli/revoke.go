package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) revokeCommand() *cobra.Command {
	var (
		agent, session, serial, destination string
		req                                 pb.RevokeRequest
	)
	cmd := &cobra.Command{
		Use:   "revoke --agent|--session|--serial|--destination X",
		Short: "Stop an agent, a session, a certificate or a destination",
		Long: `Revoke has guards refuse the target's certificates and end its running commands. It also blocks
an agent or a destination, or ends a session. It reports which guards have confirmed the revocation,
and until when the certificates still work on a server that has no guard.

An agent or a destination stays blocked until you run the command with --lift. Certificates stay
revoked even then.`,
		Example: "  mayfly revoke --agent invoice-bot\n  mayfly revoke --agent invoice-bot --lift",
		Args:    argumentsInUsage,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, _ []string) error {
			var done string
			switch {
			case agent != "":
				req.Target = &pb.RevokeRequest_Agent{Agent: agent}
				done = "Agent " + agent + " is blocked, until --lift."
			case destination != "":
				req.Target = &pb.RevokeRequest_Destination{Destination: destination}
				done = "Destination " + destination + " is blocked, until --lift."
			case session != "":
				req.Target = &pb.RevokeRequest_Session{Session: session}
				done = "Session " + session + " is ended."
			default:
				req.Target = &pb.RevokeRequest_Serial{Serial: serial}
				done = "The certificate is revoked. Its session can still get others."
			}
			reply, err := c.API.Revoke(ctx, &req)
			switch {
			case err != nil:
				return err
			case req.GetLift():
				const lifted = " can have new certificates. Those that were revoked stay revoked.\n"
				return a.result(reply, show.Plain(agent+destination)+lifted)
			default:
				return a.result(reply, show.Lines(done+"\n"+show.RevocationResult(reply.GetDestinations())))
			}
		}),
	}
	f := cmd.Flags()
	f.StringVar(&agent, "agent", "", "block this `AGENT`, in all its sessions")
	f.StringVar(&session, "session", "", "end the session with this `ID`")
	f.StringVar(&serial, "serial", "",
		"revoke one certificate, by its `SERIAL` as the ledger, openssl or sshd prints it")
	f.StringVar(&destination, "destination", "", "block this `DESTINATION`, for all agents")
	f.BoolVar(&req.Lift, "lift", false, "lift the block on the agent or the destination")
	cmd.MarkFlagsOneRequired("agent", "session", "serial", "destination")
	cmd.MarkFlagsMutuallyExclusive("agent", "session", "serial", "destination")
	cmd.MarkFlagsMutuallyExclusive("lift", "session", "serial")
	return cmd
}
