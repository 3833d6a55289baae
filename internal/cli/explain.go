package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/server/api"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) policyExplainCommand() *cobra.Command {
	var (
		req             pb.ExplainRequest
		file            string
		anchors, params []string
	)
	cmd := &cobra.Command{
		Use:   "explain [AGENT] DESTINATION",
		Short: "Say whether a request would be granted, and by which line",
		Long: `Explain evaluates a request against the policy in force. With --policy it uses a file instead,
and needs no CA. It records nothing, and uses up no quota or approval. Its exit status is that of
the real request: 0 if granted, 3 if refused, and 4 if the request needs approval.

With --session in place of AGENT, it uses that session's anchors and trail.`,
		Example: `  mayfly policy explain invoice-bot crm --policy policy.yaml --anchor cap=500 --param amount=900
  mayfly policy explain --session 7kq3… prod-db`,
		Args: func(_ *cobra.Command, args []string) error {
			if req.GetSession() != "" {
				args = append([]string{""}, args...)
			}
			if len(args) != 2 {
				return errors.New("name an agent or give --session, and then a destination")
			}
			req.Agent, req.Destination = args[0], args[1]
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.Anchors, err = keyValues("anchor", anchors); err != nil {
				return err
			}
			if req.Params, err = keyValues("param", params); err != nil {
				return err
			}
			if file == "" {
				return a.withClient(callTimeout, func(ctx context.Context, c *client.Client, _ []string) error {
					reply, err := c.API.Explain(ctx, &req)
					if err != nil {
						return err
					}
					return a.printExplanation(reply)
				})(cmd, args)
			}
			p, err := checkPolicy(file, policyfile.Options{})
			if err != nil {
				return err
			}
			reply, err := api.ExplainOffline(p, &req)
			if err != nil {
				return err
			}
			return a.printExplanation(reply)
		},
	}
	f := cmd.Flags()
	f.StringVar(&file, "policy", "", "use the policy in `FILE`, and contact no CA")
	f.StringVar(&req.Session, "session", "", "ask about the session with this `ID`")
	f.StringArrayVar(&anchors, "anchor", nil, "an anchor of the session, `KEY=VALUE`; repeat for more")
	f.StringArrayVar(&params, "param", nil, "a parameter that the agent proposes, `KEY=VALUE`; repeat for more")
	f.StringVar(&req.Why, "why", "", "the agent's reason, as `TEXT`")
	f.Var(timeFlag{&req.At}, "at", "the `TIME` of the request, as in 2027-01-31T09:00:00+01:00 (default now)")
	f.StringVar(&req.From, "from", "", "the `ADDRESS` that the request comes from")
	f.StringSliceVar(&req.Issued, "issued", nil,
		"a `DESTINATION` for which the session had a credential, now expired; repeat for more")
	f.StringSliceVar(&req.Holding, "holding", nil,
		"a `DESTINATION` for which the session holds a valid credential; repeat for more")
	cmd.MarkFlagsMutuallyExclusive("policy", "session")
	return cmd
}

// printExplanation prints the answer, and returns the exit status that the real request would have had.
func (a *app) printExplanation(e *pb.ExplainResponse) error {
	var (
		verdict string
		status  error
	)
	switch policy.Verdict(e.GetVerdict()) {
	case policy.Granted:
		verdict = "Granted"
	case policy.NeedsApproval:
		verdict = "Granted if " + strings.Join(e.GetApprovers(), " or ") + " approves,"
		status = exitStatus(ca.ExitWaiting)
	case policy.Refused:
		verdict = "Refused"
		status = exitStatus(ca.ExitRefused)
	default:
		return fmt.Errorf("the CA's verdict is %.40q, which this mayfly does not know; upgrade it", e.GetVerdict())
	}
	switch {
	case e.GetRule() != "":
		verdict += fmt.Sprintf(" by %s, on line %d.", e.GetRule(), e.GetLine())
	case ca.Reason(e.GetRefusal().GetReason()) == ca.NotGranted:
		verdict += ": no grant is about this agent and destination."
	default:
		verdict += ", whatever the policy says."
	}
	if e.GetTripwire() {
		verdict += " It is a tripwire: asking ends the session."
	}
	printErr := a.result(e, show.Plain(verdict)+"\n"+table(explanationRows(e)...))
	return errors.Join(printErr, status)
}

func explanationRows(e *pb.ExplainResponse) [][]string {
	rows := valueRows(e.GetValues(), e.GetLogin(), e.GetCommand())
	for _, skipped := range e.GetSkipped() {
		rows = append(rows, []string{"passed over", skipped})
	}
	if e.GetDetail() != "" {
		rows = append(rows, []string{"cause", e.GetDetail()})
	}
	if r := e.GetRefusal(); r != nil {
		told := r.GetMessage() + "; " + r.GetHint() + " (" + r.GetReason() + ")"
		rows = append(rows, []string{"the agent hears", told})
	} else {
		rows = append(rows, []string{"lifetime", duration.Format(e.GetTtl().AsDuration())})
	}
	if len(e.GetEvidence()) > 0 {
		rows = append(rows, []string{"the ledger gets", show.Pairs(e.GetEvidence())})
	}
	if advice := flagAdvice[ca.Reason(e.GetRefusal().GetReason())]; advice != "" {
		rows = append(rows, []string{"hint", advice})
	}
	return rows
}
