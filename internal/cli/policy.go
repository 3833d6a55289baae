package cli

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/server/config"
)

func (a *app) policyCommand() *cobra.Command {
	return commandGroup("policy", "Check, apply and explain the policy",
		a.policyCheckCommand(), a.policyApplyCommand(), a.policyExplainCommand())
}

// checkPolicy reads and parses a policy file, with the files that it refers to.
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
		Long: `Check reports each mistake in the policy with its line and its remedy. It then runs the example
cases beside the file: for policy.yaml, those in policy.test.yaml. It needs no home, so it suits CI.`,
		Args: argumentsInUsage,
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
			return a.printPolicySummary(p, cases)
		},
	}
	cmd.Flags().StringVar(&configFile, "config", "",
		"also check this mayfly.yaml `FILE`, and the policy's environments and issuers against it")
	cmd.Flags().StringVar(&casesFile, "cases", "", "run the example cases in this `FILE`, not those beside the policy")
	return cmd
}

// printPolicySummary says that the policy is valid, how much it holds, and how many example cases passed.
func (a *app) printPolicySummary(p *policy.Policy, cases int) error {
	roles := map[policy.Role]int{}
	for _, principal := range p.Principals {
		roles[principal.Role]++
	}
	counts := map[string]int{
		"destinations":   len(p.Destinations),
		"agents":         len(p.Agents),
		"control_planes": roles[policy.RoleControlPlane],
		"approvers":      roles[policy.RoleApprover],
		"grants":         len(p.Grants),
		"denials":        len(p.Denials),
		"cases":          cases,
	}
	text := fmt.Sprintf(
		"The policy is valid: destinations %d, agents %d, control planes %d, approvers %d, grants %d, denials %d.\n",
		len(p.Destinations), len(p.Agents), roles[policy.RoleControlPlane], roles[policy.RoleApprover],
		len(p.Grants), len(p.Denials))
	if cases > 0 {
		text += fmt.Sprintf("Its %d example case(s) pass.\n", cases)
	}
	return a.result(counts, text)
}

// runCases runs the example cases in the given file, or else those beside the policy, and returns their number.
func runCases(p *policy.Policy, policyFile, given string) (total int, _ error) {
	files := policyfile.CasesFiles(policyFile)
	if given != "" {
		files = []string{given}
	}
	for _, file := range files {
		source, err := textfile.ReadFile(file, yamlfile.MaxSize)
		if given == "" && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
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
