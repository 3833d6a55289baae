package cli

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/guard/verifier"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) trustCommand() *cobra.Command {
	var (
		server     string
		opts       verifier.Options
		own, hosts bool
	)
	cmd := &cobra.Command{
		Use:   "trust [DESTINATION]",
		Short: "Print the roots that a destination's server must trust",
		Long: `Trust prints a destination's roots: PEM for x509, public keys for ssh, a JWKS for
jwt. A server that trusts this file, and no other destination's, admits that
destination's credentials alone.

With --for it prints the server's configuration instead. Use it: by default, TLS
servers go on serving an expired certificate through resumption and keep-alive.`,
		Example: "  mayfly trust billing-api > /etc/mayfly/billing-api.pem\n  mayfly trust billing-api --for nginx",
		Args:    arguments,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, args []string) error {
			switch {
			case own == (len(args) == 1):
				return usagef("name a destination, or give --ca")
			case !reflect.ValueOf(opts).IsZero() && server == "":
				return usagef("--roots-file, --guard, --host-cert, --logins and --group go with --for")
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
			switch {
			case hosts && reply.GetHostTrust() == "":
				return fmt.Errorf("the servers of %s have no root yet; it is made when a guard first runs with --host-cert", args[0])
			case hosts:
				return a.result(reply, reply.GetHostTrust())
			case server == "":
				if issuer := reply.GetIssuer(); issuer != "" && !a.json {
					a.notef("issuer:   %s\naudience: %s\nkeys:     %[1]s/jwks.json", issuer, reply.GetDestination().GetAudience())
				}
				return a.result(reply, reply.GetRoots())
			}
			text, err := verifier.Configure(server, reply, opts)
			if err != nil {
				return usageError{err}
			}
			return a.result(map[string]string{"roots": reply.GetRoots(), "configuration": text}, text)
		}),
	}
	cmd.Flags().StringVar(&server, "for", "", "print the configuration of this `SERVER`: "+strings.Join(verifier.Names(), ", "))
	cmd.Flags().StringVar(&opts.RootsFile, "roots-file", "", "the `PATH` at which that server reads the roots (default /etc/mayfly/DESTINATION.pem or .pub)")
	cmd.Flags().BoolVar(&own, "ca", false, "print the roots of the CA's own TLS certificate, for tools such as grpcurl")
	cmd.Flags().BoolVar(&opts.Guard, "guard", false, "the server has a guard; if that has a --dir, give --roots-file too")
	cmd.Flags().BoolVar(&opts.HostCert, "host-cert", false, "that guard runs with --host-cert, and keeps the server's own certificate")
	cmd.Flags().StringSliceVar(&opts.Logins, "logins", nil,
		"sshd, postgres: the `NAMES` that a login with a parameter can take")
	cmd.Flags().StringVar(&opts.Group, "group", "",
		"sshd, postgres: the `GROUP` of the accounts or roles that a login with a parameter can take")
	cmd.Flags().BoolVar(&hosts, "hosts", false, "print what clients check the servers against: PEM roots, or known_hosts")
	cmd.MarkFlagsMutuallyExclusive("ca", "for", "hosts")
	completeWith(cmd, "for", verifier.Names()...)
	return cmd
}
