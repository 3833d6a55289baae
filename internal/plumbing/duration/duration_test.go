package duration_test

import (
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestParseAndFormat(t *testing.T) {
	for text, d := range map[string]time.Duration{
		"0s":     0,
		"10s":    10 * time.Second,
		"1m30s":  90 * time.Second,
		"10m":    10 * time.Minute,
		"1h":     time.Hour,
		"1h0m5s": time.Hour + 5*time.Second,
		"1h30m":  90 * time.Minute,
		"36h":    36 * time.Hour,
		"7d":     7 * duration.Day,
	} {
		Equal(t, "Format", duration.Format(d), text)
		Equal(t, "Parse of "+text, Must(duration.Parse(text))(t), d)
		Equal(t, "Parse of "+text+" in capitals", Must(duration.Parse(" "+strings.ToUpper(text)+"\n"))(t), d)
	}
	for _, text := range []string{"", "90", "d", "1.5d", "-1d", "1d12h", "999999d", "soon"} {
		_, err := duration.Parse(text)
		Fails(t, err, "is not a length of time")
	}
}

func TestMoment(t *testing.T) {
	now := time.Date(2027, 1, 31, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"2h":                        "2027-01-31T10:00:00Z",
		"-2h":                       "2027-01-31T10:00:00Z",
		"7d":                        "2027-01-24T12:00:00Z",
		"2027-01-02":                "2027-01-02T00:00:00Z",
		"2027-01-02 09:00:00":       "2027-01-02T09:00:00Z",
		"2027-01-02t09:00:00z":      "2027-01-02T09:00:00Z",
		"2027-01-02T09:00:00+01:00": "2027-01-02T08:00:00Z",
	} {
		Equal(t, text, Must(duration.Moment(text, now))(t).UTC().Format(time.RFC3339), want)
	}
	_, err := duration.Moment("yesterday", now)
	Fails(t, err, "write how long ago")
}
