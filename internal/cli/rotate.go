package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/plumbing/suggest"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

var steps = []string{string(rotation.Stage), string(rotation.Activate), string(rotation.Retire), string(rotation.Rollback)}

// A rotateRun is one run of the command.
type rotateRun struct {
	*app

	api         pb.MayflyServiceClient
	destination string
	step        rotation.Step

	own, all, hosts, compromised bool
	timeout                      durationFlag
}

func (a *app) rotateCommand() *cobra.Command {
	r := &rotateRun{app: a}
	cmd := &cobra.Command{
		Use:   "rotate DESTINATION|--all|--ca [stage|activate|retire|rollback]",
		Short: "Replace a root, and refuse no valid client",
		Long: `Rotate stages a new root, activates it once every guard has seen its server trust
it, and retires the old one once its last certificate has expired. The CA does
this by itself: the command only shows the progress, and can be stopped.

With no guard it stops after staging, says what to install, and exits 4. Your
"activate" is then your word that every server trusts the new root.

A step that is named is taken alone. Rollback drops a staged root or, after
activation, has the old one sign again.`,
		Example: `  mayfly rotate billing-api
  mayfly rotate --all --compromised
  mayfly rotate --ca`,
		Args: func(_ *cobra.Command, args []string) error { return r.readArguments(args) },
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, _ []string) error {
			r.api = c.API
			return r.run(ctx)
		}),
	}
	f := cmd.Flags()
	f.BoolVar(&r.own, "ca", false, "rotate the root of the CA's own TLS certificate")
	f.BoolVar(&r.all, "all", false, "rotate every destination's root for agents or, with --hosts, for servers")
	f.BoolVar(&r.hosts, "hosts", false, "rotate the root of the servers' certificates, not that of the agents'")
	f.BoolVar(&r.compromised, "compromised", false, "the key has leaked: skip every wait and drop the old roots, for hosts too")
	f.Var(&r.timeout, "timeout", "stop watching after this long, and exit 4")
	cmd.MarkFlagsMutuallyExclusive("ca", "all")
	cmd.MarkFlagsMutuallyExclusive("ca", "hosts")
	return cmd
}

func (r *rotateRun) readArguments(args []string) error {
	if !r.own && !r.all {
		if len(args) == 0 || args[0] == "" {
			return errors.New("name a destination, or give --all or --ca")
		}
		r.destination, args = args[0], args[1:]
	}
	switch {
	case len(args) > 1:
		return errors.New("give one destination and at most one step")
	case len(args) == 1 && r.compromised:
		return errors.New("--compromised takes every step at once; name none")
	case len(args) == 1 && !slices.Contains(steps, args[0]):
		return fmt.Errorf("%q is not a step; %s", args[0], suggest.From(args[0], steps))
	case len(args) == 1:
		r.step = rotation.Step(args[0])
	case r.compromised:
		r.step = rotation.Compromise
	}
	return nil
}

// list returns the authorities that the command line is about.
func (r *rotateRun) list(ctx context.Context) ([]*pb.Authority, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := r.api.ListAuthorities(ctx, &pb.ListAuthoritiesRequest{Destination: r.destination})
	return slices.DeleteFunc(reply.GetAuthorities(), func(a *pb.Authority) bool {
		p := rotation.Purpose(a.GetPurpose())
		return p != r.purpose() && (p != rotation.ForHosts || r.own || !r.compromised)
	}), err
}

func (r *rotateRun) purpose() rotation.Purpose {
	switch {
	case r.own:
		return rotation.ForCA
	case r.hosts:
		return rotation.ForHosts
	default:
		return rotation.ForClients
	}
}

func (r *rotateRun) run(ctx context.Context) error {
	before, err := r.list(ctx)
	if err != nil {
		return err
	}
	if len(before) == 0 && !r.all {
		before = []*pb.Authority{{Purpose: string(r.purpose()), Destination: r.destination}} // The CA says what is wrong with it.
	}
	// One that fails does not stop the others.
	var (
		taken    []*pb.Authority
		failures error
	)
	for _, a := range before {
		if r.step == rotation.Auto && show.NumberIn(a, rotation.Retiring) != 0 && show.NumberIn(a, rotation.Retiring) < show.NumberIn(a, rotation.Active) {
			r.notef("%s: the last rotation has yet to retire its old root. This finishes that one, and makes no new root.", show.Title(a))
		}
		call, cancel := context.WithTimeout(ctx, callTimeout)
		reply, err := r.api.Rotate(call, &pb.RotateRequest{Purpose: a.GetPurpose(), Destination: a.GetDestination(), Step: string(r.step)})
		cancel()
		switch {
		case err == nil:
			taken = append(taken, reply.GetAuthority())
		case !r.all:
			return err
		case ca.ReasonOf(err) != ca.BadStep: // With --all, a step is for those that are at it.
			r.printError(fmt.Errorf("%s: %w", show.Title(a), err))
			if failures == nil || ca.ReasonOf(failures) == ca.Waiting {
				failures = ca.Errorf(ca.ReasonOf(err), "not every destination took the step").WithHint("see above, and run the command again for those")
			}
		}
	}
	if r.step == rotation.Auto {
		taken, err = r.watch(ctx, taken)
	}
	if r.compromised && !r.own {
		err = r.awaitGuards(ctx, taken)
	}
	for _, a := range taken {
		if advice := r.advice(a); advice != "" && !r.json {
			r.notef("%s", advice)
		}
	}
	if failures != nil {
		err = failures
	}
	return errors.Join(r.result(&pb.ListAuthoritiesResponse{Authorities: taken}, authoritiesText(taken)), err)
}

// advice says what the operator must do now, if anything.
func (r *rotateRun) advice(a *pb.Authority) string {
	purpose := rotation.Purpose(a.GetPurpose())
	if !r.compromised || purpose == rotation.ForHosts {
		return show.NextStep(a)
	}
	if purpose == rotation.ForCA {
		return "Every other home is cut off until it runs `mayfly keygen --pin PIN`, " +
			"with the pin that `mayfly status` shows here."
	}
	profile, err := pki.Kind(a.GetKind()).Profile()
	if err != nil {
		// The root has been replaced already, so the command does not fail for want of advice.
		return fmt.Sprintf("Make sure that no server of %s still trusts the leaked root: %v.", a.GetDestination(), err)
	}
	if profile.Traits().PublishedRoots {
		return fmt.Sprintf("A verifier of %s trusts the leaked key until its cache runs out or, if it holds a copy, "+
			"until you give it `mayfly trust %[1]s`.", a.GetDestination())
	}
	return fmt.Sprintf("Guards install the new root by themselves. Any other server of %s trusts the leaked one, "+
		"and refuses agents, until you install `mayfly trust %[1]s` and reload it.", a.GetDestination())
}

func progress(a *pb.Authority) string {
	var parts []string
	for _, g := range slices.Backward(a.GetGenerations()) {
		parts = append(parts, fmt.Sprintf("generation %d is %s", g.GetNumber(), g.GetState()))
	}
	if w := a.GetWait(); w != nil {
		parts = append(parts, "waiting: "+w.GetWhy())
	}
	return strings.Join(parts, "; ")
}

func authoritiesText(list []*pb.Authority) string {
	if len(list) == 0 {
		return ""
	}
	rows := [][]string{{"ROOT OF", "KIND", "GENERATION", "STATE", "AGE", "EXPIRES", "WAITING"}}
	for _, a := range list {
		for _, g := range a.GetGenerations() {
			waiting := ""
			if rotation.State(g.GetState()) != rotation.Active {
				waiting = a.GetWait().GetWhy()
			}
			rows = append(rows, []string{show.Title(a), a.GetKind(), fmt.Sprint(g.GetNumber()), g.GetState(), show.Age(g.GetCreatedAt()), show.Time(g.GetExpiresAt()), waiting})
		}
	}
	return table(rows...)
}
