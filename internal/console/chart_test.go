package console

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

var noon = time.Date(2027, 1, 31, 12, 0, 0, 0, time.UTC)

func TestAChartCoversItsPeriodAndLittleMore(t *testing.T) {
	Seed(t)
	rapid.Check(t, func(t *rapid.T) {
		until := noon.Add(time.Duration(rapid.Int64Range(0, 1e15).Draw(t, "until")))
		since := until.Add(-time.Duration(rapid.Int64Range(1, 2e18).Draw(t, "length")))
		spans := spansOver(since, until)
		step := spans.GetStep().AsDuration()
		from := spans.GetSince().AsTime()
		early, late := since.Sub(from), from.Add(time.Duration(spans.GetSpans())*step).Sub(until)
		countFits := spans.GetSpans() >= 1 && spans.GetSpans() <= maxBars+1
		endsFit := early >= 0 && early < step && late >= 0 && late < step
		if !countFits || !endsFit {
			t.Fatalf("%v for %s to %s", spans, since, until)
		}
	})
	Equal(t, "the bars since the year 1", spansOver(time.Time{}, noon).GetSpans(), maxBars+1)
}

func TestOneRefusalShowsBesideAMillionCertificates(t *testing.T) {
	c := newChart(spansOver(noon, noon.Add(4*time.Second)), &pb.CountRecordsResponse{
		Issued:  []int64{1, 0, 500_000, 1_000_000},
		Refused: []int64{0, 1, 0, 0},
	})
	issued, refused := c.Rows[0], c.Rows[1]
	Equal(t, "issued", issued.Total, 1_500_001)
	for i, want := range []string{"4.00%", "50.00%", "100.00%"} {
		Equal(t, "the height of a bar of certificates", issued.Bars[i].Height, want)
	}
	Equal(t, "the refusal's bar", refused.Bars[0].X+" "+refused.Bars[0].Height, "27.50% 100.00%")
	Equal(t, "its start", refused.Bars[0].From.AsTime(), noon.Add(time.Second))
}

func TestATimelineRunsFromTheOldestRootToNow(t *testing.T) {
	ago := func(days int) *timestamppb.Timestamp { return timestamppb.New(noon.AddDate(0, 0, -days)) }
	plotted := newTimeline(&pb.Authority{NextStep: "activate", Generations: []*pb.Generation{
		{Number: 1, State: "retired", CreatedAt: ago(100), Since: ago(40)},
		{Number: 2, State: "active", CreatedAt: ago(50), Since: ago(45)},
		{Number: 3, State: "staged", CreatedAt: ago(0), Since: ago(0)},
	}}, noon)
	for i, want := range []string{"0.00% 60.00%", "50.00% 50.00%", "98.50% 1.50%"} {
		Equal(t, "a generation's bar", plotted.Lifespans[i].X+" "+plotted.Lifespans[i].Width, want)
	}
	Equal(t, "the next step", plotted.Steps[1], rotationStep{"Activate", "next"})
}
