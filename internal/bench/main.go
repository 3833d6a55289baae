// Bench measures Mayfly beside step-ca, on loopback and in one run. It starts
// every server itself, and cannot be aimed at another. Run it with scripts/bench.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

var (
	only    = flag.String("only", "", "run only the scenarios that match this regular expression")
	rounds  = flag.Int("rounds", 5, "runs of each scenario, each on a new server")
	callers = flag.Int("callers", 32, "concurrent callers, each with its own connection")
	period  = flag.Duration("time", 2*time.Second, "how long each run is timed")
)

// A scenario is one row of the table.
type scenario struct {
	name  string
	peer  string // the row that it is compared with
	start func(TB) *target
}

var scenarios = []scenario{
	{"step-ca x509", "", stepCA(false)},
	{"mayfly x509, CSR, Vault", "step-ca x509", mayfly(true, "x509", true)},
	{"mayfly x509, bare key, Vault", "step-ca x509", mayfly(true, "x509", false)},
	{"mayfly x509, CSR, Vault, JSON", "step-ca x509", overJSON(false)},
	{"mayfly x509, CSR, Vault, JSON with bearer", "step-ca x509", overJSON(true)},
	{"mayfly jwt, Vault", "", jwts},
	{"mayfly webhook of 1 KiB", "", webhooks},
	{"step-ca ssh", "", stepCA(true)},
	{"mayfly ssh, file keys", "step-ca ssh", mayfly(false, "ssh", false)},
	{"mayfly ssh, Vault", "step-ca ssh", mayfly(true, "ssh", false)},
}

func main() {
	flag.Parse()
	os.Exit(Main(func(t TB) int {
		chosen := Must(regexp.Compile(*only))(t)
		status := issuing(t, slices.DeleteFunc(scenarios, func(s scenario) bool { return !chosen.MatchString(s.name) }))
		for _, part := range []struct {
			name string
			run  func(TB)
		}{{"revoke", revoking}, {"decide", deciding}, {"ledger", proving}, {"broker", brokering}} {
			if status == 0 && chosen.MatchString(part.name) {
				part.run(t)
			}
		}
		return status
	}))
}

// issuing interleaves the scenarios' rounds, since a machine's speed drifts.
func issuing(t TB, scenarios []scenario) int {
	if len(scenarios) == 0 {
		return 0
	}
	subjects, results := newSubjects(t), map[string][]result{}
	for range *rounds {
		for _, s := range scenarios {
			if status := Main(func(t TB) int {
				r := measure(t, s.start(t), subjects)
				t.Logf("%s: %.0f/s, %.0f µs", s.name, r.rate, r.cpu)
				results[s.name] = append(results[s.name], r)
				return 0
			}); status != 0 {
				return status
			}
		}
	}

	fmt.Println("| Scenario | Per second | p50 ms | p99 ms | Server CPU µs | Memory MiB | Rate to step-ca's | step-ca's CPU to this |\n|---|--:|--:|--:|--:|--:|--:|--:|")
	for _, s := range scenarios {
		r, ratios := medians(results[s.name]), "| |"
		if runs := results[s.peer]; runs != nil {
			peer := medians(runs)
			ratios = fmt.Sprintf("%.1fx | %.1fx |", r.rate/peer.rate, peer.cpu/r.cpu)
		}
		fmt.Printf("| %s | %.0f | %.2f | %.1f | %.0f | %.0f | %s\n", s.name, r.rate, r.p50, r.p99, r.cpu, r.memory, ratios)
	}
	return 0
}

func medians(runs []result) result {
	median := func(field func(result) float64) float64 {
		values := make([]float64, len(runs))
		for i, r := range runs {
			values[i] = field(r)
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	return result{
		rate: median(func(r result) float64 { return r.rate }), p50: median(func(r result) float64 { return r.p50 }), p99: median(func(r result) float64 { return r.p99 }),
		cpu: median(func(r result) float64 { return r.cpu }), memory: median(func(r result) float64 { return r.memory }),
	}
}
