package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A goal is a performance target and the value that was measured. A score below 1 is a miss.
type goal struct {
	name, reached, wanted string
	score                 float64
}

var goals []goal

func atLeast(name string, got, want float64, unit string) {
	goals = append(goals, goal{
		name, fmt.Sprintf("%.2f%s", got, unit), fmt.Sprintf("%g%s or more", want, unit), got / want,
	})
}

func atMost(name string, got, want float64, unit string) {
	goals = append(goals, goal{
		name, fmt.Sprintf("%.2f%s", got, unit), fmt.Sprintf("%g%s or less", want, unit), want / max(got, 1e-9),
	})
}

func cpuOf(r result) float64    { return r.cpu }
func p99Of(r result) float64    { return r.p99 }
func aloneOf(r result) float64  { return r.alone }
func memoryOf(r result) float64 { return r.memory }

// compare takes each ratio within a round, and then their median. It returns the number of goals whose scenarios were
// not run.
func compare(results map[string][]result) (unmeasured int) {
	ratio := func(a, b string, field func(result) float64) (float64, bool) {
		var each []float64
		for i := range min(len(results[a]), len(results[b])) {
			each = append(each, field(results[a][i])/field(results[b][i]))
		}
		if each == nil {
			return 0, false
		}
		return median(each), true
	}
	for _, c := range []struct {
		name, ours, theirs string
		field              func(result) float64
		want               float64
	}{
		{"X.509 from a CSR: step-ca's CPU to ours", fromCSR, stepX509, cpuOf, 3},
		{"X.509 from a CSR: Vault PKI's", fromCSR, vaultPKI, cpuOf, 5},
		{"X.509 from a bare key: step-ca's", fromKey, stepX509, cpuOf, 4},
		{"X.509 from a bare key: SPIRE's", fromKey, spireX509, cpuOf, 2},
		{"X.509 on PostgreSQL: step-ca's", onPostgres, stepX509, cpuOf, 2},
		{"SSH, file keys: step-ca's", sshFiles, stepSSH, cpuOf, 4},
		{"SSH, file keys: Vault's", sshFiles, vaultSSH, cpuOf, 2},
		{"SSH, one destination: step-ca's", sshOne, stepSSH, cpuOf, 2},
		{"SSH, 100 destinations: step-ca's", sshMany, stepSSH, cpuOf, 1.5},
		{"X.509, one caller: step-ca's p50 to ours", fromCSR, stepX509, aloneOf, 2},
		{"X.509, many callers: step-ca's p99 to ours", fromCSR, stepX509, p99Of, 2},
		{"X.509: step-ca's memory to ours", fromCSR, stepX509, memoryOf, 2},
	} {
		if got, ran := ratio(c.theirs, c.ours, c.field); ran {
			atLeast(c.name, got, c.want, "x")
		} else {
			unmeasured++
		}
	}
	if got, ran := ratio(aWebhook, anEmptyCall, cpuOf); ran {
		atMost("A webhook's CPU to an empty call's", got, 4, "x")
	} else {
		unmeasured++
	}
	return unmeasured
}

// printGoals prints the table of goals. It reports whether at least one was measured and all were met.
func printGoals(skipped []string) bool {
	if skipped != nil {
		fmt.Printf("\nNot measured: %s. See -only and -spire.\n", strings.Join(skipped, ", "))
	}
	if goals == nil {
		fmt.Println("\nNo target was measured.")
		return false
	}
	fmt.Println("\n| Target | Reached | Wanted | |\n|---|--:|--:|---|")
	for _, g := range goals {
		verdict := "missed"
		if g.score >= 1 {
			verdict = "met"
		}
		fmt.Printf("| %s | %s | %s | %s |\n", g.name, g.reached, g.wanted, verdict)
	}
	worst := slices.MinFunc(goals, func(a, b goal) int { return cmp.Compare(a.score, b.score) })
	fmt.Printf("\nWorst: %.2f of its target (%s).\n", worst.score, worst.name)
	return worst.score >= 1
}
