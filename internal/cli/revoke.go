package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/client"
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
				return a.result(reply, plain(agent+destination)+" can have new certificates. Those that were revoked stay revoked.\n")
			default:
				return a.result(reply, plainLines(done+"\n"+reachText(reply.GetDestinations())))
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

func reachText(reach []*pb.Reach) string {
	if len(reach) == 0 {
		return "It had no valid certificate, and no command running under a guard.\n"
	}
	var b strings.Builder
	for _, r := range reach {
		fmt.Fprintf(&b, "%s: revoked %d valid certificate(s) and %d running command(s).\n", r.GetDestination(), r.GetCertificates(), r.GetCommands())
		if len(r.GetConfirmed()) > 0 {
			fmt.Fprintf(&b, "  Refused now by guard %s.\n", strings.Join(r.GetConfirmed(), ", "))
		}
		if len(r.GetUnconfirmed()) > 0 {
			fmt.Fprintf(&b, "  NOT confirmed by guard %s; see `mayfly guard list`.\n", strings.Join(r.GetUnconfirmed(), ", "))
		}
		switch {
		case r.GetCertificates() == 0:
		case len(r.GetConfirmed()) == 0:
			fmt.Fprintf(&b, "  No guard refuses them: they will only expire, the last at %s.\n", when(r.GetLastExpiry()))
		default:
			fmt.Fprintf(&b, "  On any other server they will only expire, the last at %s.\n", when(r.GetLastExpiry()))
		}
	}
	return b.String()
}
