package console

import (
	"net/http"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// Each request comes with its session's trail and refusals, at every refresh.
const approvalsAtOnce = 25

// An approvalsPage is the list of requests, and what the page says of approving one once.
type approvalsPage struct {
	*pb.ListApprovalsResponse

	Once string
}

// approvals puts the oldest first, so that a new request moves none that is being read.
func (c *Console) approvals(r *http.Request) (any, error) {
	reply, err := c.api.ListApprovals(r.Context(), &pb.ListApprovalsRequest{
		All: field(r, "all") != "", OldestFirst: true, PageSize: approvalsAtOnce, PageToken: field(r, "page"),
	})
	if err != nil {
		return nil, err
	}
	return approvalsPage{reply, show.OnceWithBroker + " " + show.OnceWithoutBroker}, nil
}

func (c *Console) approve(r *http.Request) (notice, error) {
	// A form that did not arrive whole must not pass for one with no period.
	req := &pb.ApproveRequest{Id: r.PathValue("id")}
	if text := r.PostFormValue("for"); text != "once" {
		period, err := duration.Parse(text)
		if err != nil || period <= 0 {
			return notice{}, ca.Errorf(ca.BadRequest, "the form names no period").WithHint("reload the page, and use its buttons")
		}
		req.Period = durationpb.New(period)
	}
	reply, err := c.api.Approve(r.Context(), req)
	return notice{Text: show.Approved(reply.GetApproval()), Values: reply.GetApproval().GetValues()}, err
}

func (c *Console) deny(r *http.Request) (notice, error) {
	reply, err := c.api.Deny(r.Context(), &pb.DenyRequest{Id: r.PathValue("id")})
	return notice{Text: show.Denied(reply.GetApproval()), Values: reply.GetApproval().GetValues()}, err
}
