package console

import (
	"net/http"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// approvalsPerPage is small because every refresh fetches each request with its session's trail and refusals.
const approvalsPerPage = 25

// An approvalsPage is the list of requests, and the text that explains the button "Approve once".
type approvalsPage struct {
	*pb.ListApprovalsResponse

	Once string
}

// approvals lists the oldest requests first, so that a new request does not move one that is being read.
func (c *Console) approvals(r *http.Request) (any, error) {
	reply, err := c.api.ListApprovals(r.Context(), &pb.ListApprovalsRequest{
		All:         filter(r, "all") != "",
		OldestFirst: true,
		PageSize:    approvalsPerPage,
		PageToken:   filter(r, "page"),
	})
	if err != nil {
		return nil, err
	}
	return approvalsPage{ListApprovalsResponse: reply, Once: show.OnceWithBroker + " " + show.OnceWithoutBroker}, nil
}

func (c *Console) approve(r *http.Request) (notice, error) {
	req := &pb.ApproveRequest{Id: r.PathValue("id")}
	// The form must say "once" explicitly, so that a truncated form is not taken as an approval with no period.
	if text := r.PostFormValue("for"); text != "once" {
		period, err := duration.Parse(text)
		if err != nil || period <= 0 {
			return notice{}, ca.Errorf(ca.BadRequest, "the form names no period").
				WithHint("reload the page, and use its buttons")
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
