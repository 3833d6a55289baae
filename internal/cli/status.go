package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show whether the CA is ready, and what needs attention",
		Long: `Status exits 0 if the CA answers, has a policy, and can sign and record credentials for every
destination. For an operator, the CA repeats those checks now, and status also lists the roots,
the guards, the environments' secrets, and each problem with its remedy.`,
		Args: argumentsInUsage,
		RunE: a.withClient(2*time.Minute, func(ctx context.Context, c *client.Client, _ []string) error {
			s, err := c.API.GetStatus(ctx, &pb.GetStatusRequest{})
			if err != nil {
				return err
			}
			if err := a.result(s, statusText(s)); err != nil {
				return err
			}
			if s.GetReady() {
				return nil
			}
			if len(s.GetProblems()) == 0 {
				return errors.New("the CA is not ready; an operator's `mayfly status` says why")
			}
			return errors.New("the CA is not ready")
		}),
	}
}

func statusText(s *pb.GetStatusResponse) string {
	state := "ready"
	if !s.GetReady() {
		state = "not ready"
	}
	rows := [][]string{
		{"CA", state + ", version " + s.GetVersion()},
		{"address", s.GetAddress()},
		{"HTTPS", s.GetUrl()},
		{"pin", strings.Join(s.GetPins(), ",")},
		{"trust domain", s.GetTrustDomain()},
		{"you are", s.GetRole() + "/" + s.GetName()},
	}
	if session := s.GetSession(); session != nil {
		rows = append(rows, []string{"session", session.GetId() + ", until " + show.Time(session.GetExpiresAt())})
	}
	if policy.Role(s.GetRole()) == policy.RoleOperator {
		failed := map[string]string{}
		for reason, n := range s.GetFailedCalls() {
			failed[reason] = strconv.FormatInt(n, 10)
		}
		rows = append(rows,
			[]string{"root keys", s.GetKeyHolder()},
			[]string{"policy", fmt.Sprint("version ", s.GetPolicyVersion())},
			[]string{"failed calls", show.Pairs(failed)},
		)
	}
	var b strings.Builder
	for _, target := range s.GetBlocks() {
		rows = append(rows, []string{"revoked", target + ", until lifted"})
	}
	b.WriteString(table(rows...))
	tables := []string{authoritiesText(s.GetAuthorities()), guardsText(s.GetGuards()), secretsText(s.GetSecrets())}
	for _, text := range tables {
		if text != "" {
			b.WriteString("\n" + text)
		}
	}
	for _, p := range s.GetProblems() {
		fmt.Fprintf(&b, "\n%s: %s\n  remedy: %s\n",
			show.Plain(p.GetReason()), show.Plain(p.GetMessage()), show.Plain(p.GetHint()))
	}
	return b.String()
}

func secretsText(secrets []*pb.SecretStatus) string {
	if len(secrets) == 0 {
		return ""
	}
	rows := [][]string{{"ENVIRONMENT", "USE", "VERSION", "AGE", "STATE", "LAST WORKED", "FROM"}}
	for _, s := range secrets {
		state := "works"
		if s.GetProblem() != "" {
			state = "FAILING"
		} else if s.GetUntil() != nil {
			state = "works until " + show.Time(s.GetUntil())
		}
		rows = append(rows, []string{
			s.GetEnvironment(), s.GetUse(), s.GetVersion(), show.Age(s.GetSince()),
			state, show.Time(s.GetLastUsed()), s.GetSource(),
		})
	}
	return table(rows...)
}
