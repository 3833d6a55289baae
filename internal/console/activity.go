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

const rowsPerPage = 50

// An activity is one page of the ledger's records, with a chart of their numbers over time.
type activity struct {
	Chart  *chart
	Ledger *pb.ListRecordsResponse
}

func (c *Console) activity(r *http.Request) (any, error) {
	req := &pb.ListRecordsRequest{
		Agent:       filter(r, "agent"),
		Destination: filter(r, "destination"),
		Session:     filter(r, "session"),
		Outcome:     filter(r, "outcome"),
		Serial:      filter(r, "serial"),
		PageSize:    rowsPerPage,
		PageToken:   filter(r, "page"),
	}
	now := time.Now()
	var err error
	if req.Until, err = timeFilter(r, "until", now); err != nil {
		return nil, err
	}
	if req.Since, err = timeFilter(r, "since", now); err != nil {
		return nil, err
	}

	// The list of records can be unbounded, but the chart needs a period. By default it shows the last day.
	until := now
	if req.GetUntil() != nil && req.GetUntil().AsTime().Before(now) {
		until = req.GetUntil().AsTime()
	}
	since := until.Add(-duration.Day)
	if req.GetSince() != nil {
		since = req.GetSince().AsTime()
	}
	if !since.Before(until) {
		return nil, ca.Errorf(ca.BadRequest, "the period ends before it starts").
			WithHint("give a since that is before until, or before now")
	}
	return c.readLedger(r.Context(), req, since, until)
}

// timeFilter returns the time that the named filter gives, or nil if the filter is empty.
func timeFilter(r *http.Request, name string, now time.Time) (bound *timestamppb.Timestamp, _ error) {
	if text := filter(r, name); text != "" {
		t, err := duration.Moment(text, now)
		if err != nil {
			return nil, ca.Errorf(ca.BadRequest, "%s cannot be %.40q", name, text).WithHint("%v", err)
		}
		bound = timestamppb.New(t)
	}
	return bound, nil
}

// readLedger returns a page of records, and a chart of all the records of the same agent, session and destination.
func (c *Console) readLedger(
	ctx context.Context, req *pb.ListRecordsRequest, since, until time.Time,
) (a activity, err error) {
	if a.Ledger, err = c.api.ListRecords(ctx, req); err != nil {
		return a, err
	}
	if req.GetSerial() != "" {
		return a, nil // The CA does not count records by serial, so there is no chart.
	}
	spans := spansOver(since, until)
	spans.Agent = req.GetAgent()
	spans.Session = req.GetSession()
	spans.Destination = req.GetDestination()
	counts, err := c.api.CountRecords(ctx, spans)
	a.Chart = newChart(spans, counts)
	return a, err
}
