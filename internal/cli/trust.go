package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/verifier"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) trustCommand() *cobra.Command {
	var (
		server, rootsFile string
		own               bool
	)
	cmd := &cobra.Command{
		Use:   "trust [DESTINATION]",
		Short: "Print the roots that a destination's server must trust",
		Long: `Trust prints a destination's roots: PEM for x509, public keys for ssh. A server
that trusts this file, and no other destination's, admits that destination's
certificates alone.

With --for it prints the server's configuration instead. Use it: by default, TLS
servers go on serving an expired certificate through resumption and keep-alive.`,
		Example: "  mayfly trust billing-api > /etc/mayfly/billing-api.pem\n  mayfly trust billing-api --for nginx",
		Args:    arguments,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, args []string) error {
			switch {
			case own == (len(args) == 1):
				return usagef("name a destination, or give --ca")
			case rootsFile != "" && server == "":
				return usagef("--roots-file goes with --for")
			case own:
				s, err := c.API.GetStatus(ctx, &pb.GetStatusRequest{})
				if err != nil {
					return err
				}
				return a.result(map[string]any{"roots": s.GetCaRoots(), "pins": s.GetPins()}, s.GetCaRoots())
			}
			reply, err := c.API.GetTrust(ctx, &pb.GetTrustRequest{Destination: args[0]})
			if err != nil {
				return err
			}
			if server == "" {
				return a.result(reply, reply.GetRoots())
			}
			return a.printConfiguration(reply, server, cmp.Or(rootsFile, verifier.DefaultRootsFile(reply.GetDestination())))
		}),
	}
	cmd.Flags().StringVar(&server, "for", "", "print the configuration of this `SERVER`: "+strings.Join(verifier.Names(), ", "))
	cmd.Flags().StringVar(&rootsFile, "roots-file", "", "the `PATH` at which that server reads the roots (default /etc/mayfly/DESTINATION.pem or .pub)")
	cmd.Flags().BoolVar(&own, "ca", false, "print the roots of the CA's own TLS certificate, for tools such as grpcurl")
	cmd.MarkFlagsMutuallyExclusive("ca", "for")
	completeWith(cmd, "for", verifier.Names()...)
	return cmd
}

func (a *app) printConfiguration(trust *pb.GetTrustResponse, server, rootsFile string) error {
	parts, err := verifier.Configure(server, trust.GetDestination(), rootsFile)
	if err != nil {
		return usageError{err}
	}
	var text strings.Builder
	fmt.Fprintf(&text, "# First: mayfly trust %s > %s\n", trust.GetDestination().GetName(), rootsFile)
	for _, p := range parts {
		fmt.Fprintf(&text, "\n## %s\n%s", p.Place, p.Text)
	}
	return a.result(map[string]any{"roots": trust.GetRoots(), "roots_file": rootsFile, "parts": parts}, text.String())
}
