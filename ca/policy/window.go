package policy

import (
	"slices"
	"time"
)

const (
	minutesADay  = 24 * 60
	minutesAWeek = 7 * minutesADay
)

// A Window is the times of the week at which a grant matches, in a time zone's local time. An hour that daylight
// saving repeats counts twice, and an hour that it skips does not count. A nil Window is always open.
type Window struct {
	text  string
	zone  *time.Location
	spans []span // They are sorted by their start.
}

// A span is a range of minutes since the start of Sunday. It includes from and excludes to.
type span struct{ from, to int }

// NewWindow returns a window that opens on each of the days. From and to are minutes after midnight; unless to is
// later than from, the window closes on the next day. Text is what [Window.String] returns.
func NewWindow(days []time.Weekday, from, to int, zone *time.Location, text string) *Window {
	w := &Window{text: text, zone: zone}
	if to <= from {
		to += minutesADay
	}
	for _, day := range days {
		s := span{int(day)*minutesADay + from, int(day)*minutesADay + to}
		w.spans = append(w.spans, span{s.from, min(s.to, minutesAWeek)})
		if s.to > minutesAWeek {
			w.spans = append(w.spans, span{0, s.to - minutesAWeek})
		}
	}
	slices.SortFunc(w.spans, func(a, b span) int { return a.from - b.from })
	return w
}

// String returns the window for display, or "" for a nil window.
func (w *Window) String() string {
	if w == nil {
		return ""
	}
	return w.text
}

// open reports whether t is within w, which may be nil.
func (w *Window) open(t time.Time) bool { return w == nil || w.left(t) > 0 }

// left returns how much is left of the span that contains t, or 0 if none does. It ignores changes of the clocks.
func (w *Window) left(t time.Time) time.Duration {
	t = t.In(w.zone)
	hour, minute, second := t.Clock()
	at := int(t.Weekday())*minutesADay + hour*60 + minute
	for _, s := range w.spans {
		if s.from <= at && at < s.to {
			return time.Duration((s.to-at)*60-second)*time.Second - time.Duration(t.Nanosecond())
		}
	}
	return 0
}

// Closes returns the first moment from t on that is outside w, or limit if that comes first.
func (w *Window) Closes(t, limit time.Time) time.Time {
	for w != nil && t.Before(limit) {
		next := t.Add(w.left(t))
		if next.Equal(t) {
			return t
		}
		// Look again when the zone's clocks change, because that can move local time out of the span.
		if _, change := t.In(w.zone).ZoneBounds(); change.After(t) && change.Before(next) {
			next = change
		}
		t = next
	}
	return limit
}
