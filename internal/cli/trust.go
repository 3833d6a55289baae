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
		server         string
		opts           verifier.Options
		ownRoot, hosts bool
	)
	cmd := &cobra.Command{
		Use:   "trust [DESTINATION]",
		Short: "Print the roots that a destination's server must trust",
		Long: `Trust prints a destination's roots: PEM for x509, public keys for ssh, and a JWKS for jwt. A server
that trusts this file, and no other destination's file, accepts only that destination's credentials.

With --for, it prints the server's configuration instead. Use that configuration: by default, a TLS
server keeps accepting an expired certificate through session resumption and keep-alive.`,
		Example: "  mayfly trust billing-api > /etc/mayfly/billing-api.pem\n  mayfly trust billing-api --for nginx",
		Args:    argumentsInUsage,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, args []string) error {
			if ownRoot == (len(args) == 1) {
				return usagef("name a destination, or give --ca")
			}
			if !reflect.ValueOf(opts).IsZero() && server == "" {
				return usagef("--roots-file, --guard, --host-cert, --logins and --group go with --for")
			}
			if ownRoot {
				return a.printOwnRoots(ctx, c)
			}
			reply, err := c.API.GetTrust(ctx, &pb.GetTrustRequest{Destination: args[0]})
			if err != nil {
				return err
			}
			switch {
			case hosts:
				return a.printHostTrust(args[0], reply)
			case server == "":
				return a.printRoots(reply)
			}
			text, err := verifier.Configure(server, reply, opts)
			if err != nil {
				return usageError{err}
			}
			return a.result(map[string]string{"roots": reply.GetRoots(), "configuration": text}, text)
		}),
	}
	cmd.Flags().StringVar(&server, "for", "",
		"print the configuration of this `SERVER`: "+strings.Join(verifier.Names(), ", "))
	cmd.Flags().StringVar(&opts.RootsFile, "roots-file", "",
		"the `PATH` at which that server reads the roots (default /etc/mayfly/DESTINATION.pem or .pub)")
	cmd.Flags().BoolVar(&ownRoot, "ca", false,
		"print the roots of the CA's own TLS certificate, for tools such as grpcurl")
	cmd.Flags().BoolVar(&opts.Guard, "guard", false,
		"the server has a guard; if the guard runs with --dir, give --roots-file too")
	cmd.Flags().BoolVar(&opts.HostCert, "host-cert", false,
		"the guard runs with --host-cert, and so maintains the server's own certificate")
	cmd.Flags().StringSliceVar(&opts.Logins, "logins", nil,
		"sshd, postgres: the `NAMES` that a login with a parameter can take")
	cmd.Flags().StringVar(&opts.Group, "group", "",
		"sshd, postgres: the `GROUP` of the accounts or roles that a login with a parameter can take")
	cmd.Flags().BoolVar(&hosts, "hosts", false,
		"print what clients check the servers against: PEM roots, or known_hosts")
	cmd.MarkFlagsMutuallyExclusive("ca", "for", "hosts")
	completeWith(cmd, "for", verifier.Names()...)
	return cmd
}

// printOwnRoots prints the roots of the CA's own TLS certificate.
func (a *app) printOwnRoots(ctx context.Context, c *client.Client) error {
	s, err := c.API.GetStatus(ctx, &pb.GetStatusRequest{})
	if err != nil {
		return err
	}
	return a.result(map[string]any{"roots": s.GetCaRoots(), "pins": s.GetPins()}, s.GetCaRoots())
}

// printHostTrust prints what a client verifies the destination's servers against.
func (a *app) printHostTrust(destination string, trust *pb.GetTrustResponse) error {
	if trust.GetHostTrust() == "" {
		return fmt.Errorf("the servers of %s have no root yet; it is made when a guard first runs with --host-cert",
			destination)
	}
	return a.result(trust, trust.GetHostTrust())
}

// printRoots prints the destination's roots and, on stderr, the settings that a verifier of JWTs needs.
func (a *app) printRoots(trust *pb.GetTrustResponse) error {
	if issuer := trust.GetIssuer(); issuer != "" && !a.json {
		a.notef("issuer:   %s\naudience: %s\nkeys:     %[1]s/jwks.json", issuer, trust.GetDestination().GetAudience())
	}
	return a.result(trust, trust.GetRoots())
}
