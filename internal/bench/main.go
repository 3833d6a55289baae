// Bench compares Mayfly with other certificate authorities, on loopback and in one run. It starts
// every server itself, and cannot be aimed at another. Run it with scripts/bench.
//
// Start reading at the list of scenarios in main.go, and at [measure], which times one scenario.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"time"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

var (
	only = flag.String("only", "^(mayfly|step-ca|vault|spire)",
		"run the scenarios that match this regular expression, and of revoke, decide, ledger, broker, scale and flood")
	check    = flag.Bool("check", false, "exit 1 if a target is missed")
	rounds   = flag.Int("rounds", 5, "runs of each scenario, each on a new server")
	callers  = flag.Int("callers", 32, "concurrent callers, each with its own connection")
	period   = flag.Duration("time", 2*time.Second, "how long each run is timed")
	spire    = flag.String("spire", "", "the spire-server `program`, for SPIRE to join")
	profiles = flag.String("profiles", "", "have each Mayfly server write a CPU profile to this `folder`")
)

// running names the scenario or the part that is running, so that its profiles can be named.
var running string

// A scenario is one row of the table of issuing speeds.
type scenario struct {
	name  string
	start func(TB) *target
}

const (
	stepX509  = "step-ca x509"
	stepSSH   = "step-ca ssh"
	vaultPKI  = "vault PKI, stored and audited"
	vaultSSH  = "vault SSH"
	spireX509 = "spire x509"

	fromCSR     = "mayfly x509, CSR"
	fromKey     = "mayfly x509, bare key"
	onPostgres  = "mayfly x509, CSR, PostgreSQL"
	sshFiles    = "mayfly ssh, file keys"
	sshOne      = "mayfly ssh, one destination"
	sshMany     = "mayfly ssh, 100 destinations"
	aWebhook    = "mayfly webhook of 1 KiB"
	anEmptyCall = "mayfly empty gRPC call"
)

var scenarios = []scenario{
	{stepX509, stepCA(false)},
	{vaultPKI, vaultEngine(false)},
	{spireX509, spireServer},
	{fromCSR, workload{kind: "x509", csr: true}.start},
	{fromKey, workload{kind: "x509"}.start},
	{onPostgres, workload{kind: "x509", csr: true, setup: setup{postgres: true}}.start},
	{"mayfly x509, CSR, commits of 5 ms", workload{kind: "x509", csr: true, setup: setup{slowDisk: true}}.start},
	{"mayfly x509, CSR, JSON", overJSON(false)},
	{"mayfly x509, CSR, JSON with bearer", overJSON(true)},
	{stepSSH, stepCA(true)},
	{vaultSSH, vaultEngine(true)},
	{sshFiles, workload{kind: "ssh", setup: setup{fileKeys: true}}.start},
	{sshOne, workload{kind: "ssh"}.start},
	{sshMany, workload{kind: "ssh", destinations: 100}.start},
	{"mayfly jwt", jwts},
	{aWebhook, webhooks},
	{anEmptyCall, emptyCalls},
}

func main() {
	flag.Parse()
	os.Exit(Main(func(t TB) int {
		if *rounds < 1 || *callers < 1 || *period < 100*time.Millisecond || *records < 1000 || *endure < time.Second {
			t.Fatalf("give at least -rounds 1, -callers 1, -time 100ms, -records 1000 and -endure 1s")
		}
		if _, err := exec.LookPath(*spire); err != nil && *spire != "" {
			t.Fatalf("-spire must name a spire-server program: %v", err)
		}
		chosen := Must(regexp.Compile(*only))(t)
		results, status := measureIssuing(t, slices.DeleteFunc(scenarios, func(s scenario) bool {
			return !chosen.MatchString(s.name) || s.name == spireX509 && *spire == ""
		}))
		var skipped []string
		if n := compare(results); n > 0 {
			skipped = append(skipped, fmt.Sprint(n, " of the targets for issuing"))
		}
		for _, part := range []struct {
			name string
			run  func(TB)
		}{
			{"revoke", measureRevocation},
			{"decide", measureDecisions},
			{"ledger", measureLedger},
			{"broker", measureBroker},
			{"scale", measureScale},
			{"flood", measureFlood},
		} {
			if !chosen.MatchString(part.name) {
				skipped = append(skipped, part.name)
			} else if status == 0 {
				running = part.name
				part.run(t)
			}
		}
		if status == 0 && !printGoals(skipped) && *check {
			return 1
		}
		return status
	}))
}

// measureIssuing runs the scenarios. It interleaves their rounds, since a machine's speed drifts.
func measureIssuing(t TB, scenarios []scenario) (map[string][]result, int) {
	if len(scenarios) == 0 {
		return nil, 0
	}
	subjects, results := newSubjects(t), map[string][]result{}
	for range *rounds {
		for _, s := range scenarios {
			if status := Main(func(t TB) int {
				running = s.name
				r := measure(t, s.start(t), subjects)
				t.Logf("%s: %.0f/s, %.0f µs", s.name, r.rate, r.cpu)
				results[s.name] = append(results[s.name], r)
				return 0
			}); status != 0 {
				return nil, status
			}
		}
	}
	fmt.Println("| Scenario | Per second | p50 ms | p99 ms | One caller: p50 ms | Server CPU µs | MiB |\n" +
		"|---|--:|--:|--:|--:|--:|--:|")
	for _, s := range scenarios {
		r := medians(results[s.name])
		fmt.Printf("| %s | %.0f | %.1f | %.1f | %.2f | %.0f | %.0f |\n", s.name, r.rate, r.p50, r.p99, r.alone, r.cpu,
			r.memory)
	}
	return results, 0
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func medians(runs []result) result {
	of := func(field func(result) float64) float64 {
		values := make([]float64, len(runs))
		for i, r := range runs {
			values[i] = field(r)
		}
		return median(values)
	}
	return result{
		rate: of(func(r result) float64 { return r.rate }), p50: of(func(r result) float64 { return r.p50 }),
		p99: of(p99Of), alone: of(aloneOf), cpu: of(cpuOf), memory: of(memoryOf),
	}
}
