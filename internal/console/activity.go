package console

import (
	"context"
	"net/http"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const rowsAtOnce = 50

type activity struct {
	Chart  *chart
	Ledger *pb.ListRecordsResponse
}

func (c *Console) activity(r *http.Request) (any, error) {
	req := &pb.ListRecordsRequest{
		Agent: field(r, "agent"), Destination: field(r, "destination"), Session: field(r, "session"), Outcome: field(r, "outcome"), Serial: field(r, "serial"),
		PageSize: rowsAtOnce, PageToken: field(r, "page"),
	}
	now := time.Now()
	until, err := moment(r, "until", now, &req.Until, now)
	if err != nil {
		return nil, err
	}
	if until.After(now) {
		until = now
	}
	since, err := moment(r, "since", now, &req.Since, until.Add(-duration.Day))
	if err != nil {
		return nil, err
	}
	if !since.Before(until) {
		return nil, ca.Errorf(ca.BadRequest, "the period ends before it starts").WithHint("give a since that is before until, or before now")
	}
	return c.readLedger(r.Context(), req, since, until)
}

// moment reads a filter's time into bound. Without one the ledger has no bound, and the chart has otherwise.
func moment(r *http.Request, name string, now time.Time, bound **timestamppb.Timestamp, otherwise time.Time) (time.Time, error) {
	text := field(r, name)
	if text == "" {
		return otherwise, nil
	}
	t, err := duration.Moment(text, now)
	if err != nil {
		return t, ca.Errorf(ca.BadRequest, "%s cannot be %.40q", name, text).WithHint("%v", err)
	}
	*bound = timestamppb.New(t)
	return t, nil
}

// readLedger returns a page of records, and a chart of all those of the same agent, session and destination.
func (c *Console) readLedger(ctx context.Context, req *pb.ListRecordsRequest, since, until time.Time) (a activity, err error) {
	if a.Ledger, err = c.api.ListRecords(ctx, req); err != nil || req.GetSerial() != "" {
		return a, err
	}
	spans := spansOver(since, until)
	spans.Agent, spans.Session, spans.Destination = req.GetAgent(), req.GetSession(), req.GetDestination()
	counts, err := c.api.CountRecords(ctx, spans)
	a.Chart = draw(spans, counts)
	return a, err
}
