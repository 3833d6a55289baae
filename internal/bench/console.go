package main

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

var consolePages = []string{
	"approvals", "activity", "activity?agent=AGENT", "activity?destination=d1", "activity?agent=AGENT&destination=d0",
	"sessions", "sessions/SESSION", "access", "access?destination=d0", "roots",
}

// timeConsole times each page, from the request to its last byte, on two deployments. It takes a sample record from
// each.
func timeConsole(t TB, deployments [2]*deployment, samples [2]ledger.Record) {
	times := map[string][]any{}
	for i, d := range deployments {
		console := Start(t, Command("mayfly", "console", "--home", d.home))
		var address string
		console.Await(t, func() error {
			if address = regexp.MustCompile(`http://\S+/`).FindString(console.Output()); address == "" {
				return io.EOF
			}
			return nil
		})
		for _, page := range consolePages {
			url := address + strings.NewReplacer("AGENT", samples[i].Agent, "SESSION", samples[i].Session).Replace(page)
			runs := make([]float64, 5)
			for run := range runs {
				runs[run] = timePage(t, url)
			}
			times[page] = append(times[page], median(runs))
		}
	}
	fmt.Println("\n| Page of the console | Small, ms | Large, ms |\n|---|--:|--:|")
	for _, page := range consolePages {
		fmt.Printf("| `"+page+"` | %.0f | %.0f |\n", times[page]...)
	}
}

func timePage(t TB, url string) float64 {
	began := time.Now()
	reply, err := http.DefaultClient.Do(Must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))(t))
	Check(t, err)
	defer reply.Body.Close()
	page := Must(io.ReadAll(reply.Body))(t)
	Equal(t, "the status of "+string(page), reply.StatusCode, http.StatusOK)
	return time.Since(began).Seconds() * 1e3
}
