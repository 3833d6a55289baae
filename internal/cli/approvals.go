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
		Long: `Approvals shows each request with what it would buy, and what its session has done.
Go by the values. The reason is the agent's own, and the agent may have been turned.`,
		Args: arguments,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, args []string) error {
			req.Id = strings.Join(args, "")
			req.All = req.GetAll() || req.GetId() != ""
			return listing[*pb.Approval]{
				name: "approvals", block: approvalText,
				fetch: func(ctx context.Context, size int32, token string) ([]*pb.Approval, string, error) {
					req.PageSize, req.PageToken = size, token
					reply, err := c.API.ListApprovals(ctx, &req)
					return reply.GetApprovals(), reply.GetNextPageToken(), err
				},
			}.print(ctx, a, 0)
		}),
	}
	cmd.Flags().BoolVar(&req.All, "all", false, "also those whose approval or denial still stands")
	return cmd
}

func valueRows(list []*pb.Value, login, command string) (rows [][]string) {
	for _, v := range list {
		source := "proposed by the agent"
		if v.GetBound() {
			source = "bound by the policy"
		}
		rows = append(rows, []string{"param", fmt.Sprintf("%s=%q (%s)", v.GetName(), v.GetValue(), source)})
	}
	for _, row := range [][]string{{"login", login}, {"command", command}} {
		if row[1] != "" {
			rows = append(rows, row)
		}
	}
	return rows
}

func approvalText(r *pb.Approval) string {
	s, state := r.GetSession(), r.GetState()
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
		rows = append(rows, []string{"lifetime", strings.Join(append([]string{duration.Format(r.GetTtl().AsDuration())}, r.GetExtensions()...), ", with ")})
	}
	if mayBeSingleUse(r) {
		rows = append(rows, []string{"once", show.OnceWithBroker}, []string{"", show.OnceWithoutBroker})
	}
	rows = append(rows, []string{"session", s.GetId() + ", started by " + s.GetStartedBy() + " at " + show.Time(s.GetStartedAt())}, []string{"anchors", show.Pairs(s.GetAnchors())})
	for _, u := range r.GetTrail() {
		rows = append(rows, []string{"trail", fmt.Sprintf("%s issued %d time(s), last at %s", u.GetDestination(), u.GetCount(), show.Time(u.GetLastIssuedAt()))})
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
		d := refusal.GetDetails()
		rows = append(rows, []string{"refused", fmt.Sprintf("%s at %s: %s %s", cmp.Or(refusal.GetDestination(), "(no such destination)"), show.Time(refusal.GetTime()), refusal.GetReason(), show.Pairs(map[string]string{"field": d["field"], "value": d["value.masked"]}))})
	}
	// Last and quoted, so that it cannot pass for any of the above.
	if r.GetUnverifiedReason() != "" {
		rows = append(rows, []string{"reason", "in the agent's own words, unverified: " + strconv.Quote(r.GetUnverifiedReason())})
	}
	return table(rows...) + "\n"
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
		Short: "Let a request have one credential, or any number for a period",
		Long: "An approval is for that session, destination, grant and parameters, and nothing else.\n\n" +
			"Without --for it gives one credential.\n" + show.OnceWithBroker + "\n" + show.OnceWithoutBroker,
		Example: "  mayfly approve 4hx2…\n  mayfly approve 4hx2… --for 15m",
		Args:    arguments,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, args []string) error {
			reply, err := c.API.Approve(ctx, &pb.ApproveRequest{Id: args[0], Period: durationpb.New(time.Duration(period))})
			if err != nil {
				return err
			}
			r := reply.GetApproval()
			text := show.Plain(show.Approved(r)) + "\n" + table(valueRows(r.GetValues(), r.GetLogin(), r.GetCommand())...)
			if !r.GetPeriod() {
				text += show.OnceWithBroker + "\n" + show.OnceWithoutBroker + "\n"
			}
			return a.result(reply, text)
		}),
	}
	cmd.Flags().Var(&period, "for", "allow the same request again and again for this long")
	return cmd
}

func (a *app) denyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "deny ID",
		Short: "Refuse a request, or withdraw its approval",
		Args:  arguments,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, args []string) error {
			reply, err := c.API.Deny(ctx, &pb.DenyRequest{Id: args[0]})
			if err != nil {
				return err
			}
			return a.result(reply, show.Denied(reply.GetApproval())+"\n")
		}),
	}
}
