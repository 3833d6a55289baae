package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/plumbing/suggest"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// stepNames lists the steps that a user can name on the command line.
var stepNames = []string{
	string(rotation.Stage), string(rotation.Activate), string(rotation.Retire), string(rotation.Rollback),
}

// A rotateRun is one run of `mayfly rotate`.
type rotateRun struct {
	*app

	api         pb.MayflyServiceClient
	destination string
	step        rotation.Step

	ownRoot, all, hosts, compromised bool
	timeout                          durationFlag
}

func (a *app) rotateCommand() *cobra.Command {
	r := &rotateRun{app: a}
	cmd := &cobra.Command{
		Use:   "rotate DESTINATION|--all|--ca [stage|activate|retire|rollback]",
		Short: "Replace a root without locking out any valid client",
		Long: `Rotate stages a new root, activates it once every guard has confirmed that its server trusts it,
and retires the old root once its last certificate has expired. The CA takes these steps by itself.
The command only shows the progress, so you can stop it at any time.

If the destination has no guard, rotate stops after staging, says what to install, and exits 4.
Mayfly cannot check such servers, so run "activate" only after every server trusts the new root.

If you name a step, only that step is taken. "rollback" drops a staged root or, after activation,
makes the old root sign again.`,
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
	f.BoolVar(&r.ownRoot, "ca", false, "rotate the root of the CA's own TLS certificate")
	f.BoolVar(&r.all, "all", false, "rotate the root of every destination or, with --hosts, every host root")
	f.BoolVar(&r.hosts, "hosts", false,
		"rotate the host root, which signs the servers' certificates, instead of the agents' root")
	f.BoolVar(&r.compromised, "compromised", false,
		"the key has leaked: skip every wait and drop the old roots, host roots included")
	f.Var(&r.timeout, "timeout", "stop watching after this long, and exit 4")
	cmd.MarkFlagsMutuallyExclusive("ca", "all")
	cmd.MarkFlagsMutuallyExclusive("ca", "hosts")
	return cmd
}

func (r *rotateRun) readArguments(args []string) error {
	if !r.ownRoot && !r.all {
		if len(args) == 0 || args[0] == "" {
			return errors.New("name a destination, or give --all or --ca")
		}
		r.destination = args[0]
		args = args[1:]
	}
	switch {
	case len(args) > 1:
		return errors.New("give one destination and at most one step")
	case len(args) == 1 && r.compromised:
		return errors.New("--compromised takes every step at once; name none")
	case len(args) == 1 && !slices.Contains(stepNames, args[0]):
		return fmt.Errorf("%q is not a step; %s", args[0], suggest.From(args[0], stepNames))
	case len(args) == 1:
		r.step = rotation.Step(args[0])
	case r.compromised:
		r.step = rotation.Compromise
	}
	return nil
}

// listAuthorities returns the authorities that the command line selects.
func (r *rotateRun) listAuthorities(ctx context.Context) ([]*pb.Authority, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := r.api.ListAuthorities(ctx, &pb.ListAuthoritiesRequest{Destination: r.destination})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(reply.GetAuthorities(), func(a *pb.Authority) bool { return !r.selects(a) }), nil
}

// selects reports whether the command line applies to the authority. --compromised also applies to host roots.
func (r *rotateRun) selects(a *pb.Authority) bool {
	purpose := rotation.Purpose(a.GetPurpose())
	return purpose == r.purpose() || (purpose == rotation.ForHosts && r.compromised && !r.ownRoot)
}

func (r *rotateRun) purpose() rotation.Purpose {
	switch {
	case r.ownRoot:
		return rotation.ForCA
	case r.hosts:
		return rotation.ForHosts
	default:
		return rotation.ForClients
	}
}

func (r *rotateRun) run(ctx context.Context) error {
	selected, err := r.listAuthorities(ctx)
	if err != nil {
		return err
	}
	if len(selected) == 0 && !r.all {
		// The step is requested anyway, so that the CA says why there is nothing to rotate.
		selected = []*pb.Authority{{Purpose: string(r.purpose()), Destination: r.destination}}
	}
	var (
		rotated  []*pb.Authority
		failures error // With --all, one failure does not stop the other rotations.
	)
	for _, a := range selected {
		after, err := r.takeStep(ctx, a)
		switch {
		case err == nil:
			rotated = append(rotated, after)
		case !r.all:
			return err
		case ca.ReasonOf(err) != ca.BadStep: // With --all, a step skips the authorities that it does not apply to.
			r.printError(fmt.Errorf("%s: %w", show.Title(a), err))
			// A real failure decides the exit status, in preference to a wait.
			if failures == nil || ca.ReasonOf(failures) == ca.Waiting {
				failures = ca.Errorf(ca.ReasonOf(err), "not every destination took the step").
					WithHint("see above, and run the command again for those")
			}
		}
	}
	if r.step == rotation.Auto {
		rotated, err = r.watch(ctx, rotated)
	}
	if r.compromised && !r.ownRoot {
		err = r.awaitGuards(ctx, rotated)
	}
	if failures != nil {
		err = failures
	}
	printErr := r.printResult(rotated)
	return errors.Join(printErr, err)
}

// takeStep asks the CA to take the step, and returns the authority as it is afterwards.
func (r *rotateRun) takeStep(ctx context.Context, a *pb.Authority) (*pb.Authority, error) {
	retiring := show.NumberIn(a, rotation.Retiring)
	unfinished := retiring != 0 && retiring < show.NumberIn(a, rotation.Active)
	if r.step == rotation.Auto && unfinished {
		r.notef("%s: the last rotation has yet to retire its old root. This finishes that one, and makes no new root.",
			show.Title(a))
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	req := &pb.RotateRequest{Purpose: a.GetPurpose(), Destination: a.GetDestination(), Step: string(r.step)}
	reply, err := r.api.Rotate(ctx, req)
	return reply.GetAuthority(), err
}

func (r *rotateRun) printResult(rotated []*pb.Authority) error {
	for _, a := range rotated {
		if advice := r.advice(a); advice != "" && !r.json {
			r.notef("%s", advice)
		}
	}
	return r.result(&pb.ListAuthoritiesResponse{Authorities: rotated}, authoritiesText(rotated))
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
			rows = append(rows, []string{
				show.Title(a), a.GetKind(), fmt.Sprint(g.GetNumber()), g.GetState(),
				show.Age(g.GetCreatedAt()), show.Time(g.GetExpiresAt()), waiting,
			})
		}
	}
	return table(rows...)
}
