package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) approvalsCommand() *cobra.Command {
	var req pb.ListApprovalsRequest
	cmd := &cobra.Command{
		Use:   "approvals [ID]",
		Short: "Show the requests that wait for your approval",
		Long: `Approvals shows each request, the credential that approving it would give, and what its session
has done so far. Decide by the values. Do not rely on the reason: the agent wrote it, and the
agent may be compromised.`,
		Args: argumentsInUsage,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, args []string) error {
			req.Id = strings.Join(args, "")
			req.All = req.GetAll() || req.GetId() != ""
			return listing[*pb.Approval]{
				name:  "approvals",
				block: approvalText,
				fetch: func(ctx context.Context, size int32, token string) ([]*pb.Approval, string, error) {
					req.PageSize, req.PageToken = size, token
					reply, err := c.API.ListApprovals(ctx, &req)
					return reply.GetApprovals(), reply.GetNextPageToken(), err
				},
			}.print(ctx, a, 0)
		}),
	}
	cmd.Flags().BoolVar(&req.All, "all", false, "also show the requests whose approval or denial is still in effect")
	return cmd
}

// valueRows returns the table rows for what a credential would carry: its parameters, login and command.
func valueRows(values []*pb.Value, login, command string) [][]string {
	var rows [][]string
	for _, v := range values {
		source := "proposed by the agent"
		if v.GetBound() {
			source = "bound by the policy"
		}
		rows = append(rows, []string{"param", fmt.Sprintf("%s=%q (%s)", v.GetName(), v.GetValue(), source)})
	}
	if login != "" {
		rows = append(rows, []string{"login", login})
	}
	if command != "" {
		rows = append(rows, []string{"command", command})
	}
	return rows
}

func approvalText(r *pb.Approval) string {
	state := r.GetState()
	if r.GetDecidedBy() != "" {
		state += " by " + r.GetDecidedBy()
	}
	rows := [][]string{
		{"request", r.GetId()},
		{"state", state + ", until " + show.Time(r.GetExpiresAt())},
		{"agent", r.GetAgent()},
		{"destination", r.GetDestination() + ", by the grant " + r.GetRule()},
	}
	rows = append(rows, valueRows(r.GetValues(), r.GetLogin(), r.GetCommand())...)
	if r.GetTtl() != nil {
		lifetime := append([]string{duration.Format(r.GetTtl().AsDuration())}, r.GetExtensions()...)
		rows = append(rows, []string{"lifetime", strings.Join(lifetime, ", with ")})
	}
	if mayBeSingleUse(r) {
		rows = append(rows, []string{"once", show.OnceWithBroker}, []string{"", show.OnceWithoutBroker})
	}
	rows = append(rows, sessionHistoryRows(r)...)
	// The agent's reason comes last and is quoted, so that it cannot imitate any of the rows above.
	if reason := r.GetUnverifiedReason(); reason != "" {
		rows = append(rows, []string{"reason", "in the agent's own words, unverified: " + strconv.Quote(reason)})
	}
	return table(rows...) + "\n"
}

// sessionHistoryRows returns the table rows about the requesting session, and what it was issued and refused.
func sessionHistoryRows(r *pb.Approval) [][]string {
	s := r.GetSession()
	rows := [][]string{
		{"session", s.GetId() + ", started by " + s.GetStartedBy() + " at " + show.Time(s.GetStartedAt())},
		{"anchors", show.Pairs(s.GetAnchors())},
	}
	for _, entry := range r.GetTrail() {
		text := fmt.Sprintf("%s issued %d time(s), last at %s",
			entry.GetDestination(), entry.GetCount(), show.Time(entry.GetLastIssuedAt()))
		rows = append(rows, []string{"trail", text})
	}
	if len(r.GetTrail()) == 0 {
		rows = append(rows, []string{"trail", "nothing was issued yet"})
	}
	if r.GetRefused() > 0 {
		rows = append(rows, []string{"refused", fmt.Sprintf("%d time(s); the latest of each sort:", r.GetRefused())})
	}
	if r.GetPruned() {
		rows = append(rows, []string{"refused", "the session's earlier records were pruned from the ledger"})
	}
	for _, refusal := range r.GetRefusals() {
		destination := cmp.Or(refusal.GetDestination(), "(no such destination)")
		details := refusal.GetDetails()
		value := show.Pairs(map[string]string{"field": details["field"], "value": details["value.masked"]})
		text := fmt.Sprintf("%s at %s: %s %s", destination, show.Time(refusal.GetTime()), refusal.GetReason(), value)
		rows = append(rows, []string{"refused", text})
	}
	return rows
}

// mayBeSingleUse reports whether the request is approved for a single credential, or could still be.
func mayBeSingleUse(r *pb.Approval) bool {
	state := engine.ApprovalState(r.GetState())
	return state == engine.Pending || (state == engine.Approved && !r.GetPeriod())
}

func (a *app) approveCommand() *cobra.Command {
	var period durationFlag
	cmd := &cobra.Command{
		Use:   "approve ID",
		Short: "Approve a request for one credential, or for any number during a period",
		Long: "An approval covers only the request's session, destination, grant and parameters.\n\n" +
			"Without --for, it gives one credential.\n" + show.OnceWithBroker + "\n" + show.OnceWithoutBroker,
		Example: "  mayfly approve 4hx2…\n  mayfly approve 4hx2… --for 15m",
		Args:    argumentsInUsage,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, args []string) error {
			req := &pb.ApproveRequest{Id: args[0], Period: durationpb.New(time.Duration(period))}
			reply, err := c.API.Approve(ctx, req)
			if err != nil {
				return err
			}
			r := reply.GetApproval()
			values := valueRows(r.GetValues(), r.GetLogin(), r.GetCommand())
			text := show.Plain(show.Approved(r)) + "\n" + table(values...)
			if !r.GetPeriod() {
				text += show.OnceWithBroker + "\n" + show.OnceWithoutBroker + "\n"
			}
			return a.result(reply, text)
		}),
	}
	cmd.Flags().Var(&period, "for", "allow the same request any number of times for this long")
	return cmd
}

func (a *app) denyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "deny ID",
		Short: "Refuse a request, or withdraw its approval",
		Args:  argumentsInUsage,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, args []string) error {
			reply, err := c.API.Deny(ctx, &pb.DenyRequest{Id: args[0]})
			if err != nil {
				return err
			}
			return a.result(reply, show.Denied(reply.GetApproval())+"\n")
		}),
	}
}
