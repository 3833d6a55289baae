package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/home"
)

func (a *app) keygenCommand() *cobra.Command {
	var server serverFlags
	cmd := &cobra.Command{
		Use:   "keygen",
		Short: "Make a caller's home and print its public key",
		Long: `Keygen makes a key in the home, unless the home has one, and prints the public key. An operator
puts that key in the policy, for a control plane or an approver, or in mayfly.yaml, for an operator.

--address and --pin tell the home where the CA is and how to recognise it. An operator's
"mayfly status" shows both. Run keygen again to change them.`,
		Example: "  mayfly keygen --home worker --address ca.internal:7443 --pin sha256:3b4c…",
		Args:    argumentsInUsage,
		RunE: func(*cobra.Command, []string) error {
			h, err := home.Find(a.home)
			if err != nil {
				return err
			}
			return a.keygen(h, server.address, server.pins)
		},
	}
	server.add(cmd)
	return cmd
}

// keygen makes sure that the home has a key. It replaces the CA's address and pins only if new ones are given.
func (a *app) keygen(h home.Dir, address string, pins []string) error {
	server, err := h.Server()
	if err != nil {
		return err
	}
	// A session's key is never printed. If it were put in the policy by mistake, the agent would gain a second role.
	enrolled := server.Enrolment != ""
	if enrolled && address == "" && pins == nil {
		return fmt.Errorf("%s is the home of a session or a guard; name a new one with --home", h)
	}
	_, err = h.Key()
	isNew := err != nil
	if !isNew {
		a.notef("The home %s keeps the key that it has.", h)
	}
	key, err := h.EnsureKey()
	if err != nil {
		return err
	}
	public, err := pki.NewPublicKey(key.Public())
	if err != nil {
		return err
	}
	if address != "" || pins != nil {
		server.Address = cmp.Or(address, server.Address)
		if pins != nil {
			server.Pins = pins
		}
		if err := h.SetServer(server); err != nil {
			return err
		}
		a.notef("It now knows the CA at %s, by the pin %s.",
			cmp.Or(server.Address, "no address"), cmp.Or(strings.Join(server.Pins, ","), "of no root"))
	}
	if server.Address == "" || len(server.Pins) == 0 {
		a.notef("Before this home can call the CA, run keygen again with --address and --pin.")
	}
	if enrolled {
		return a.result(map[string]string{"home": string(h)}, "")
	}
	if isNew && !a.json {
		a.notef("This key can do nothing until an operator has put it in the policy, " +
			"under control_planes or approvers, and applied that; or in mayfly.yaml, under operators.")
	}
	return a.result(map[string]string{"key": public.String(), "home": string(h)}, public.String()+"\n")
}
