package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// applyTimeout is long enough for Vault to make thousands of roots.
const applyTimeout = 10 * time.Minute

func (a *app) policyApplyCommand() *cobra.Command {
	var yes, dryRun bool
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Put a policy in force, and show what changes",
		Long: `Apply stores the file as the next version of the policy, and makes a root for each new
destination. If anything is wrong, the old policy stays in force.

Removing a destination deletes its roots permanently, so apply asks before it removes one.`,
		Args: argumentsInUsage,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, args []string) error {
			p, err := checkPolicy(args[0], policyfile.Options{})
			if err != nil {
				return err
			}
			if dryRun {
				reply, err := previewPolicy(ctx, c, args[0], p)
				if err != nil {
					return err
				}
				return a.result(reply, changesText(reply.GetChanges())+"Nothing was applied.\n"+outdatedText(reply))
			}
			reply, err := applyPolicy(ctx, c, args[0], p, func(changes []*pb.PolicyChange, removed []string) error {
				if yes {
					return nil
				}
				return a.confirmRemoval(changes, removed)
			})
			if err != nil {
				return err
			}
			return a.result(reply, appliedText(reply))
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "remove destinations without asking")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show what would change, and change nothing")
	return cmd
}

// These values of a [pb.PolicyChange] mean that a destination is removed. They are part of the API.
const (
	actionRemove       = "remove"
	sectionDestination = "destination"
)

// A confirmFunc returns an error unless the named destinations may be removed.
type confirmFunc func(changes []*pb.PolicyChange, removed []string) error

// applyPolicy applies p. If p removes destinations, confirm must agree first, and the CA then removes only the
// destinations that confirm was shown.
func applyPolicy(
	ctx context.Context, c *client.Client, file string, p *policy.Policy, confirm confirmFunc,
) (*pb.ApplyPolicyResponse, error) {
	req := &pb.ApplyPolicyRequest{FileName: file, Source: p.Source, Files: p.Files}
	reply, err := sendPolicy(ctx, c, req)
	if ca.ReasonOf(err) != ca.RemovalUnconfirmed {
		return reply, err
	}
	preview, err := previewPolicy(ctx, c, file, p)
	if err != nil {
		return nil, err
	}
	for _, change := range preview.GetChanges() {
		if change.GetAction() == actionRemove && change.GetSection() == sectionDestination {
			req.RemoveDestinations = append(req.RemoveDestinations, change.GetName())
		}
	}
	if err := confirm(preview.GetChanges(), req.GetRemoveDestinations()); err != nil {
		return nil, err
	}
	return sendPolicy(ctx, c, req)
}

// previewPolicy asks the CA what applying p would change.
func previewPolicy(
	ctx context.Context, c *client.Client, file string, p *policy.Policy,
) (*pb.ApplyPolicyResponse, error) {
	return sendPolicy(ctx, c, &pb.ApplyPolicyRequest{FileName: file, Source: p.Source, Files: p.Files, DryRun: true})
}

func sendPolicy(ctx context.Context, c *client.Client, req *pb.ApplyPolicyRequest) (*pb.ApplyPolicyResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	return c.API.ApplyPolicy(ctx, req)
}

func (a *app) confirmRemoval(changes []*pb.PolicyChange, removed []string) error {
	names := show.Plain(strings.Join(removed, ", "))
	if !a.json {
		fmt.Fprint(a.stderr, changesText(changes))
	}
	if !a.interactive() {
		return ca.Errorf(ca.RemovalUnconfirmed,
			"nothing was applied: the policy would remove %s, whose roots cannot be brought back", names).
			WithHint("put the destination back in the file, or add --yes")
	}
	answer := strings.ToLower(a.ask("Remove " + names + "? The roots cannot be brought back. [y/N] "))
	if answer != "y" && answer != "yes" {
		return errors.New("nothing was applied")
	}
	return nil
}

func changesText(changes []*pb.PolicyChange) string {
	if len(changes) == 0 {
		return "No changes.\n"
	}
	var rows [][]string
	for _, c := range changes {
		rows = append(rows, []string{c.GetAction(), c.GetSection(), c.GetName(), c.GetDetail()})
	}
	return table(rows...)
}

func appliedText(reply *pb.ApplyPolicyResponse) string {
	return fmt.Sprintf("%sPolicy version %d is in force.\n%s",
		changesText(reply.GetChanges()), reply.GetVersion(), outdatedText(reply))
}

// outdatedText names the servers whose configuration must be printed again.
func outdatedText(reply *pb.ApplyPolicyResponse) string {
	if len(reply.GetOutdated()) == 0 {
		return ""
	}
	rows := [][]string{{"DESTINATION", "SERVERS", "CHANGED", "PRINT WITH"}}
	for _, o := range reply.GetOutdated() {
		servers := "any that runs " + o.GetServer()
		command := fmt.Sprintf("mayfly trust %s --for %s", o.GetDestination(), o.GetServer())
		if len(o.GetGuards()) > 0 {
			servers = strings.Join(o.GetGuards(), ", ")
			command += " --guard"
		}
		rows = append(rows, []string{o.GetDestination(), servers, o.GetChanged(), command})
	}
	return "\nUnder this policy, these servers need their configuration printed again, and a reload:\n" +
		table(rows...) +
		"Add the flags that you used before: --roots-file, --host-cert, --logins or --group.\n"
}
