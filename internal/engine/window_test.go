package engine_test

import (
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestACredentialEndsWithItsWindow(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "")
	for _, c := range []struct {
		when, at string
		want     time.Duration // This is 0 for a refusal.
	}{
		{`{days: fri, hours: "22:00-06:00"}`, "2030-01-04T23:30:00Z", time.Hour},
		// This is a Saturday, in Friday's window.
		{`{days: fri, hours: "22:00-06:00"}`, "2030-01-05T05:58:00Z", 2 * time.Minute},
		{`{days: fri, hours: "22:00-06:00"}`, "2030-01-05T06:00:00Z", 0},
		{`{days: fri, hours: "22:00-06:00"}`, "2030-01-11T05:00:00Z", 0},
		// One day runs into the next, and one week too.
		{`{days: [sat, sun]}`, "2030-01-12T23:30:00Z", time.Hour},
		{`{days: [sat, sun]}`, "2030-01-13T23:30:00Z", 30 * time.Minute},
		{`{hours: "09:00-17:00", zone: Asia/Kolkata}`, "2030-01-14T11:29:59.5Z", 0},
		// At 02:00 it is 03:00.
		{`{hours: "01:00-02:30", zone: Europe/Madrid}`, "2030-03-31T00:50:00Z", 10 * time.Minute},
		{`{hours: "08:00-20:00", zone: Europe/Madrid}`, "2030-03-31T06:00:00Z", time.Hour},
		// At 03:00 it is 02:00.
		{`{hours: "02:30-04:00", zone: Europe/Madrid}`, "2030-10-27T00:45:00Z", 15 * time.Minute},
		{`{hours: "08:00-20:00", zone: Europe/Madrid}`, "2030-10-27T06:30:00Z", 0},
	} {
		f.clock.Store(Must(time.Parse(time.RFC3339, c.at))(t).UnixNano())
		Check(t, f.apply(`
destinations: {host: {kind: ssh}}
agents: {bot: {}}
grants: [{name: g, who: bot, what: host, how: {ttl: 1h, login: a}, when: `+c.when+`}]`))
		cred, err := f.issue(f.agent("bot", 0), engine.Request{Destination: "host"})
		if c.want == 0 {
			FailsWith(t, err, ca.NotGranted, "at this time")
		} else {
			Equal(t, c.at, time.Unix(int64(sshOf(t, Must(cred, err)(t)).ValidBefore), 0).Sub(f.now()), c.want)
		}
	}
}
