package main

import (
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// measureLedger times the audit commands on a ledger of certificates, and again when the ledger is ten times as long.
func measureLedger(t TB) {
	d, dir := deploy(t, setup{fileKeys: true}, benchPolicy), Dir(t)
	agent, request := d.agent(t), &pb.IssueRequest{Destination: "jwt"}
	fmt.Println("\n| Command | Records | Seconds | Its peak MiB | The CA's MiB |\n|---|--:|--:|--:|--:|")
	have, peaks := 0, map[string]float64{}
	for _, records := range []int{30_000, 300_000} {
		var g errgroup.Group
		for g.SetLimit(*callers); have < records; have++ {
			g.Go(func() error {
				_, err := agent.API.Issue(t.Context(), request)
				return err
			})
		}
		Check(t, g.Wait())
		file := filepath.Join(dir, fmt.Sprint(records))
		for _, c := range []struct {
			name string
			args []string
		}{
			{"export", []string{"export", "--out", file}},
			{"verify", []string{"verify"}},
			{"verify FILE", []string{"verify", file}},
		} {
			began := time.Now()
			p := Start(t, Command(Program(t, "mayfly"), append([]string{"--home", d.home, "audit"}, c.args...)...))
			peak := peakMemory(p)
			Equal(t, p.Output(), p.Cmd.ProcessState.ExitCode(), 0)
			fmt.Printf("| `audit %s` | %d | %.1f | %.0f | %.0f |\n", c.name, records, time.Since(began).Seconds(), peak,
				memory(t, d.processes[0]))
			if peaks[c.name] > 0 {
				atMost("`audit "+c.name+"`, memory at ten times the records", peak/peaks[c.name], 1.25, "x")
			}
			peaks[c.name] = peak
		}
	}
}
