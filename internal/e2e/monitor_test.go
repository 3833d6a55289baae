package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestMetricsReadinessAndRequestIDs(t *testing.T) {
	t.Parallel()
	stores := StartStores(t, "")
	d := initFiles(t, "--store", stores.URL(t))
	address, _ := Address(t)
	d.configure(t, "metrics: "+address)
	get := func(path string) string {
		resp, err := http.DefaultClient.Do(Must(http.NewRequestWithContext(t.Context(), http.MethodGet,
			"http://"+address+path, nil))(t))
		Check(t, err)
		defer resp.Body.Close()
		return fmt.Sprint("status ", resp.StatusCode, "\n", string(Must(io.ReadAll(resp.Body))(t)))
	}
	await := func(path, phrase string) {
		Eventually(t, phrase, func() error {
			if got := get(path); !strings.Contains(got, phrase) {
				return errors.New(got)
			}
			return nil
		})
	}
	d.serve(t)
	Contains(t, get("/readyz"), "status 503") // It has no policy.
	bot, session := d.apply(t, simplePolicy(t)).agent(t, "bot")
	Contains(t, get("/readyz"), "status 200")
	bot.issue(t, "api")
	bot.run(t, "issue", "made-up", "--out", Dir(t)).exits(t, 3)
	Contains(t, get("/metrics"), `mayfly_calls_total{method="Issue",reason="OK"} 1`,
		`mayfly_calls_total{method="Issue",reason="NOT_GRANTED"} 1`, "mayfly_ready 1")

	stores.Stop(syscall.SIGINT)
	failed := bot.run(t, "issue", "api", "--out", Dir(t)).exits(t, 1, "STORE_UNAVAILABLE")
	request := regexp.MustCompile(`request: (\w+)`).FindStringSubmatch(failed.stderr)[1]
	Contains(t, d.server.Output(), "request="+request+" method=Issue reason=STORE_UNAVAILABLE")
	await("/readyz", "status 503")
	Contains(t, get("/livez"), "status 200")
	metrics := get("/metrics")
	Contains(t, metrics, `mayfly_problems{reason="STORE_UNAVAILABLE"}`, "mayfly_serving 0")
	for _, name := range []string{"made-up", `"bot"`, `"api"`, session} {
		lacks(t, "the metrics", metrics, name)
	}
	// The alerts and the docs speak only of metrics that exist.
	documented := Read(t, top, "examples/alerts.yml") + Read(t, top, "docs/monitoring.md")
	for _, name := range regexp.MustCompile(`mayfly_[a-z_]+`).FindAllString(documented, -1) {
		Contains(t, metrics, name)
	}
	stores.Resume(t)
	await("/readyz", "status 200")
}
