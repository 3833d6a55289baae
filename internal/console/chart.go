package console

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const mostBars, mostTicks = 72, 8

// steps are the lengths that a bar can stand for: those that a clock or a calendar shows.
var steps = []time.Duration{
	time.Second, 5 * time.Second, 15 * time.Second, time.Minute, 2 * time.Minute, 5 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, duration.Day, 2 * duration.Day, 7 * duration.Day, 28 * duration.Day, 91 * duration.Day, 364 * duration.Day,
}

// stepFor returns the shortest of which fewer than most fill d, or else the longest.
func stepFor(d time.Duration, most int) time.Duration {
	for _, step := range steps {
		if int(d/step) < most {
			return step
		}
	}
	return steps[len(steps)-1]
}

// spansOver covers a period with whole steps, or the end of one that is longer than any ledger.
func spansOver(since, until time.Time) *pb.CountRecordsRequest {
	step := stepFor(until.Sub(since), mostBars)
	end := until.Add(step - 1).Truncate(step)
	n := min(int(end.Sub(since.Truncate(step))/step), mostBars+1)
	return &pb.CountRecordsRequest{Since: timestamppb.New(end.Add(-time.Duration(n) * step)), Step: durationpb.New(step), Spans: int32(n)} //nolint:gosec // It is at most 73.
}

// A chart has a row for each outcome, with a scale of its own: one refusal among
// a thousand certificates is what an operator is looking for.
type chart struct {
	Step     string
	From, To *timestamppb.Timestamp
	KeptFrom *timestamppb.Timestamp
	Rows     []chartRow
	Ticks    []tick
}

type tick struct{ X, Text string }

type chartRow struct {
	Outcome     ledger.Outcome
	Total, Peak int64
	Bars        []bar
}

// A bar's measures are percentages, since the content policy allows no style in a page.
type bar struct {
	X, Y, Width, Height string
	Count               int64
	From, To            *timestamppb.Timestamp
}

func draw(spans *pb.CountRecordsRequest, counts *pb.CountRecordsResponse) *chart {
	n, step := float64(spans.GetSpans()), spans.GetStep().AsDuration()
	edge := func(i float64) *timestamppb.Timestamp {
		return timestamppb.New(spans.GetSince().AsTime().Add(time.Duration(i * float64(step))))
	}
	row := func(outcome ledger.Outcome, counts []int64) chartRow {
		r := chartRow{Outcome: outcome, Peak: slices.Max(append(counts, 0))}
		for i, count := range counts {
			r.Total += count
			if count > 0 {
				at, height := float64(i), max(float64(count)/float64(r.Peak), 0.04)
				r.Bars = append(r.Bars, bar{percent((at + 0.1) / n), percent(1 - height), percent(0.8 / n), percent(height), count, edge(at), edge(at + 1)})
			}
		}
		return r
	}
	return &chart{
		Step: duration.Format(step), From: edge(0), To: edge(n), KeptFrom: counts.GetKeptFrom(), Ticks: ticks(edge(0).AsTime(), edge(n).AsTime()),
		Rows: []chartRow{row(ledger.Issued, counts.GetIssued()), row(ledger.Refused, counts.GetRefused())},
	}
}

// ticks are at round times, and clear of the ends, where a label would not fit.
func ticks(from, to time.Time) (list []tick) {
	step, layout := stepFor(to.Sub(from), mostTicks), "2 Jan 15:04"
	if step < time.Minute {
		layout = time.TimeOnly
	} else if step >= duration.Day {
		layout = time.DateOnly
	}
	for at := from.Truncate(step); at.Before(to); at = at.Add(step) {
		if share := float64(at.Sub(from)) / float64(to.Sub(from)); share > 0.06 && share < 0.94 {
			list = append(list, tick{percent(share), at.Format(layout)})
		}
	}
	return list
}

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }
