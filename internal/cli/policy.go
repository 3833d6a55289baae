package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// applyTimeout has room for Vault to make thousands of roots.
const applyTimeout = 10 * time.Minute

func (a *app) policyCommand() *cobra.Command {
	return group("policy", "Check, apply and question the policy", a.policyCheckCommand(), a.policyApplyCommand(), a.policyExplainCommand())
}

func checkPolicy(file string, opts policyfile.Options) (*policy.Policy, error) {
	source, err := textfile.ReadFile(file, yamlfile.MaxSize)
	if err != nil {
		return nil, err
	}
	opts.ReadFile = policyfile.Beside(file)
	return policyfile.Parse(file, source, opts)
}

func (a *app) policyCheckCommand() *cobra.Command {
	var configFile, casesFile string
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Check a policy file, with no CA",
		Long:  "Check reports each mistake with its line and remedy. It then runs the example cases beside\nthe file, those in policy.test.yaml for policy.yaml. It needs no home, so it suits CI.",
		Args:  arguments,
		RunE: func(_ *cobra.Command, args []string) error {
			var opts policyfile.Options
			if configFile != "" {
				cfg, err := config.Load(configFile)
				if err != nil {
					return err
				}
				opts = cfg.PolicyOptions()
			}
			p, err := checkPolicy(args[0], opts)
			if err != nil {
				return err
			}
			cases, err := runCases(p, args[0], casesFile)
			if err != nil {
				return err
			}
			counts := map[string]int{"destinations": len(p.Destinations), "agents": len(p.Agents), "control_planes": 0, "approvers": 0, "grants": len(p.Grants), "denials": len(p.Denials), "cases": cases}
			for _, principal := range p.Principals {
				counts[map[policy.Role]string{policy.RoleControlPlane: "control_planes", policy.RoleApprover: "approvers"}[principal.Role]]++
			}
			text := fmt.Sprintf("The policy is valid: destinations %d, agents %d, control planes %d, approvers %d, grants %d, denials %d.\n",
				len(p.Destinations), len(p.Agents), counts["control_planes"], counts["approvers"], len(p.Grants), len(p.Denials))
			if cases > 0 {
				text += fmt.Sprintf("Its %d example case(s) pass.\n", cases)
			}
			return a.result(counts, text)
		},
	}
	cmd.Flags().StringVar(&configFile, "config", "", "also check this mayfly.yaml `FILE`, and the policy's environments and issuers against it")
	cmd.Flags().StringVar(&casesFile, "cases", "", "run the example cases in this `FILE`, not those beside the policy")
	return cmd
}

func runCases(p *policy.Policy, policyFile, given string) (total int, _ error) {
	files := policyfile.CasesFiles(policyFile)
	if given != "" {
		files = []string{given}
	}
	for _, file := range files {
		source, err := textfile.ReadFile(file, yamlfile.MaxSize)
		if given == "" && errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return 0, err
		}
		cases, err := policyfile.RunCases(p, file, source)
		total += cases
		if err != nil {
			return 0, err
		}
	}
	return total, nil
}

func (a *app) policyApplyCommand() *cobra.Command {
	var yes, dryRun bool
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Put a policy in force, and show what changes",
		Long: `Apply stores the file as the next version of the policy, and makes a root for each
new destination. If anything is wrong, the old policy stays.

Removing a destination drops its roots for good, so apply asks first.`,
		Args: arguments,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, args []string) error {
			p, err := checkPolicy(args[0], policyfile.Options{})
			if err != nil {
				return err
			}
			if dryRun {
				reply, err := sendPolicy(ctx, c, &pb.ApplyPolicyRequest{FileName: args[0], Source: p.Source, Files: p.Files, DryRun: true})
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

// applyPolicy applies p. If that removes destinations, confirm must agree
// first, and only those that it was shown can go.
func applyPolicy(ctx context.Context, c *client.Client, file string, p *policy.Policy, confirm func(changes []*pb.PolicyChange, removed []string) error) (*pb.ApplyPolicyResponse, error) {
	req := &pb.ApplyPolicyRequest{FileName: file, Source: p.Source, Files: p.Files}
	reply, err := sendPolicy(ctx, c, req)
	if ca.ReasonOf(err) != ca.RemovalUnconfirmed {
		return reply, err
	}
	preview, err := sendPolicy(ctx, c, &pb.ApplyPolicyRequest{FileName: file, Source: p.Source, Files: p.Files, DryRun: true})
	if err != nil {
		return nil, err
	}
	for _, change := range preview.GetChanges() {
		if change.GetAction() == "remove" && change.GetSection() == "destination" {
			req.RemoveDestinations = append(req.RemoveDestinations, change.GetName())
		}
	}
	if err := confirm(preview.GetChanges(), req.GetRemoveDestinations()); err != nil {
		return nil, err
	}
	return sendPolicy(ctx, c, req)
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
		return ca.Errorf(ca.RemovalUnconfirmed, "nothing was applied: the policy would remove %s, whose roots cannot be brought back", names).
			WithHint("put the destination back in the file, or add --yes")
	}
	if answer := strings.ToLower(a.ask("Remove " + names + "? The roots cannot be brought back. [y/N] ")); answer != "y" && answer != "yes" {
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
