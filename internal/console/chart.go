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

const (
	maxBars  = 72
	maxTicks = 8
)

// steps are the lengths of time that one bar can cover. Each is a round number on a clock or a calendar.
var steps = []time.Duration{
	time.Second, 5 * time.Second, 15 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour,
	duration.Day, 2 * duration.Day, 7 * duration.Day, 28 * duration.Day, 91 * duration.Day, 364 * duration.Day,
}

// stepFor returns the shortest step that fits into d fewer than limit times, or else the longest step.
func stepFor(d time.Duration, limit int) time.Duration {
	for _, step := range steps {
		if int(d/step) < limit {
			return step
		}
	}
	return steps[len(steps)-1]
}

// spansOver returns a request to count records in whole steps that cover the period.
// If the period is too long even for the longest step, the steps cover only its end.
func spansOver(since, until time.Time) *pb.CountRecordsRequest {
	step := stepFor(until.Sub(since), maxBars)
	end := until.Add(step - 1).Truncate(step)
	n := min(int(end.Sub(since.Truncate(step))/step), maxBars+1)
	return &pb.CountRecordsRequest{
		Since: timestamppb.New(end.Add(-time.Duration(n) * step)),
		Step:  durationpb.New(step),
		Spans: int32(n), //nolint:gosec // n is at most maxBars+1.
	}
}

// A chart has a row for each outcome, and each row has its own scale, because one refusal among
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

// A bar's measures are percentages, because the content security policy allows no inline styles.
type bar struct {
	X, Y, Width, Height string
	Count               int64
	From, To            *timestamppb.Timestamp
}

func newChart(spans *pb.CountRecordsRequest, counts *pb.CountRecordsResponse) *chart {
	from := spanStart(spans, 0)
	to := spanStart(spans, int(spans.GetSpans()))
	return &chart{
		Step:     duration.Format(spans.GetStep().AsDuration()),
		From:     from,
		To:       to,
		KeptFrom: counts.GetKeptFrom(),
		Ticks:    ticks(from.AsTime(), to.AsTime()),
		Rows: []chartRow{
			newChartRow(spans, ledger.Issued, counts.GetIssued()),
			newChartRow(spans, ledger.Refused, counts.GetRefused()),
		},
	}
}

func newChartRow(spans *pb.CountRecordsRequest, outcome ledger.Outcome, counts []int64) chartRow {
	const minHeight = 0.04 // A bar for one record must be visible beside a bar for a million.
	n := float64(spans.GetSpans())
	row := chartRow{Outcome: outcome, Peak: slices.Max(append(counts, 0))}
	for i, count := range counts {
		row.Total += count
		if count <= 0 {
			continue
		}
		height := max(float64(count)/float64(row.Peak), minHeight)
		row.Bars = append(row.Bars, bar{
			X:      percent((float64(i) + 0.1) / n),
			Y:      percent(1 - height),
			Width:  percent(0.8 / n),
			Height: percent(height),
			Count:  count,
			From:   spanStart(spans, i),
			To:     spanStart(spans, i+1),
		})
	}
	return row
}

// spanStart returns the time at which span number i starts.
func spanStart(spans *pb.CountRecordsRequest, i int) *timestamppb.Timestamp {
	return timestamppb.New(spans.GetSince().AsTime().Add(time.Duration(i) * spans.GetStep().AsDuration()))
}

// ticks returns the labels of the time axis. They are at round times, and not near the ends, where they would not fit.
func ticks(from, to time.Time) (list []tick) {
	step := stepFor(to.Sub(from), maxTicks)
	layout := "2 Jan 15:04"
	if step < time.Minute {
		layout = time.TimeOnly
	} else if step >= duration.Day {
		layout = time.DateOnly
	}
	for at := from.Truncate(step); at.Before(to); at = at.Add(step) {
		if share := float64(at.Sub(from)) / float64(to.Sub(from)); share > 0.06 && share < 0.94 {
			list = append(list, tick{X: percent(share), Text: at.Format(layout)})
		}
	}
	return list
}

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }
