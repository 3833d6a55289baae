// Package duration reads and writes lengths of time as people do, with days.
package duration

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Day is 24 hours.
const Day = 24 * time.Hour

// Parse reads anything that [time.ParseDuration] reads, or a whole number of days such as "7d".
func Parse(s string) (time.Duration, error) {
	text := strings.ToLower(strings.TrimSpace(s))
	if number, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return time.Duration(days) * Day, nil
		}
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a length of time; write a number and a unit, such as 90s, 5m, 8h or 7d", s)
	}
	return d, nil
}

// Format writes d with no unit that is zero: "5m", not "5m0s".
func Format(d time.Duration) string {
	if d >= Day && d%Day == 0 {
		return fmt.Sprintf("%dd", d/Day)
	}
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Moment reads a date, a time, or a length of time that says how long before now. A time with no zone is in UTC.
func Moment(s string, now time.Time) (time.Time, error) {
	if ago, err := Parse(s); err == nil {
		return now.Add(-ago.Abs()), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if t, err := time.Parse(layout, strings.ToUpper(strings.TrimSpace(s))); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("write how long ago (90s, 2h, 7d), a date (2027-01-31), " +
		"or a time with its zone (2027-01-31T09:00:00Z)")
}
