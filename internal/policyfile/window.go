package policyfile

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // A policy must load on a machine that has no zones of its own.

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
)

var (
	dayNames = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}
	dayWords = slices.Concat(dayNames,
		[]string{"sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"})
	hours = regexp.MustCompile(`^([01]?\d|2[0-3]):([0-5]\d) ?- ?([01]?\d|2[0-4]):([0-5]\d)$`)
)

func (l *loader) window(v yamlfile.Value) *policy.Window {
	if !v.Present() {
		return nil
	}
	f := v.Fields("days", "hours", "zone")
	if !f["days"].Present() && !f["hours"].Present() {
		l.lintf(v, "this would hold at all times; give days, hours or both, or remove when")
	}
	var (
		days  []time.Weekday
		names []string
	)
	if f["days"].Empty() {
		f["days"].Errorf("this list is empty; name a day, or remove days")
	}
	for _, item := range f["days"].List() {
		day := weekday(item)
		days = append(days, day)
		names = append(names, dayNames[day])
	}
	if days == nil {
		days = []time.Weekday{0, 1, 2, 3, 4, 5, 6}
		names = []string{"any day"}
	}
	from, to := minutes(f["hours"])
	zone := l.zone(f["zone"])
	text := strings.Join(names, ",") + " " + cmp.Or(f["hours"].String(), "00:00-24:00") + " " + zone.String()
	return intern(l.windows, text, policy.NewWindow(days, from, to, zone, text))
}

func weekday(v yamlfile.Value) time.Weekday {
	position := slices.Index(dayWords, v.OneOf("day", dayWords...))
	return time.Weekday(max(position, 0) % len(dayNames))
}

// minutes reads a range of hours, and returns its ends as minutes after midnight.
func minutes(v yamlfile.Value) (from, to int) {
	text := cmp.Or(v.String(), "00:00-24:00")
	if m := hours.FindStringSubmatch(text); m != nil {
		number := func(i int) int {
			n, _ := strconv.Atoi(m[i])
			return n
		}
		from, to = number(1)*60+number(2), number(3)*60+number(4)
	}
	if from == to || to > 24*60 {
		v.Errorf("%.80q is not a range of hours; write two different times with a plain hyphen, "+
			"such as \"08:00-20:00\" or, across midnight, \"22:00-06:00\"", text)
	}
	return from, to
}

func (l *loader) zone(v yamlfile.Value) *time.Location {
	name := v.String()
	if zone := l.zones[name]; zone != nil {
		return zone
	}
	// The zone "Local" is refused, because it would differ from one server to the next.
	zone, err := time.LoadLocation(name)
	if err != nil || strings.HasPrefix(strings.ToLower(name), "local") {
		v.Errorf("%.80q is not a time zone; write UTC or an IANA name, with its capitals, such as Europe/Madrid", name)
		return time.UTC
	}
	l.zones[name] = zone
	return zone
}
