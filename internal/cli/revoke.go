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
		Long: `Revoke stops all issuing for the target, and has guards refuse the certificates
that it has and end its running commands. It says which guards have confirmed, and
until when the certificates work on a server that has none.

An agent or a destination stays blocked until --lift. Certificates stay revoked.`,
		Example: "  mayfly revoke --agent invoice-bot\n  mayfly revoke --agent invoice-bot --lift",
		Args:    arguments,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, _ []string) error {
			var done string
			switch {
			case agent != "":
				req.Target, done = &pb.RevokeRequest_Agent{Agent: agent}, "Agent "+agent+" is blocked, until --lift."
			case destination != "":
				req.Target, done = &pb.RevokeRequest_Destination{Destination: destination}, "Destination "+destination+" is blocked, until --lift."
			case session != "":
				req.Target, done = &pb.RevokeRequest_Session{Session: session}, "Session "+session+" is ended."
			default:
				req.Target, done = &pb.RevokeRequest_Serial{Serial: serial}, "The certificate is revoked. Its session can still get others."
			}
			reply, err := c.API.Revoke(ctx, &req)
			switch {
			case err != nil:
				return err
			case req.GetLift():
				return a.result(reply, show.Plain(agent+destination)+" can have new certificates. Those that were revoked stay revoked.\n")
			default:
				return a.result(reply, show.Lines(done+"\n"+show.RevocationResult(reply.GetDestinations())))
			}
		}),
	}
	f := cmd.Flags()
	f.StringVar(&agent, "agent", "", "block this `AGENT`, in all its sessions")
	f.StringVar(&session, "session", "", "end the session with this `ID`")
	f.StringVar(&serial, "serial", "", "revoke one certificate, by its `SERIAL` as the ledger, openssl or sshd prints it")
	f.StringVar(&destination, "destination", "", "block this `DESTINATION`, for all agents")
	f.BoolVar(&req.Lift, "lift", false, "lift the block on the agent or the destination")
	cmd.MarkFlagsOneRequired("agent", "session", "serial", "destination")
	cmd.MarkFlagsMutuallyExclusive("agent", "session", "serial", "destination")
	cmd.MarkFlagsMutuallyExclusive("lift", "session", "serial")
	return cmd
}
