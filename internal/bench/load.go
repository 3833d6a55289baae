package main

import (
	"bytes"
	"context"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const (
	warmUp      = 512
	solo        = 400 // solo is the number of requests in the run with a single caller.
	verifyEvery = 50
)

// A call sends a request over one caller's connection.
type call func(ctx context.Context, request any) (reply any, err error)

// A target is a running server. Only the calls that connect returns are timed.
type target struct {
	processes []*Process // The CPU time of all of these counts. The first is the CA.
	prepare   func(*subject) any
	connect   func() call
	verify    func(s *subject, reply any) error
}

type result struct {
	rate     float64 // per second
	p50, p99 float64 // milliseconds
	alone    float64 // p50 of one caller
	cpu      float64 // microseconds per reply
	memory   float64 // the CA's resident MiB at the end
}

// measure runs a closed loop of callers. A failed request or a bad certificate ends the benchmark.
func measure(t TB, server *target, subjects []*subject) result {
	calls := make([]call, *callers)
	for i := range calls {
		calls[i] = server.connect()
	}
	// Preparing requests takes time, so prepare only about as many as the server can answer.
	enough := int(3*server.run(t, subjects[:warmUp], calls).rate*period.Seconds()) + *callers
	rest := subjects[warmUp+solo:]
	r := server.run(t, rest[:min(enough, len(rest))], calls)
	r.alone = server.run(t, subjects[warmUp:warmUp+solo], calls[:1]).p50
	return r
}

// run sends a request for each subject, spread over the callers, until the subjects or the period run out.
func (server *target) run(t TB, subjects []*subject, calls []call) result {
	requests := make([]any, len(subjects))
	replies := make([]any, len(subjects))
	took := make([]time.Duration, len(subjects))
	for i, s := range subjects {
		requests[i] = server.prepare(s)
	}
	runtime.GC()

	var next atomic.Int64
	g, ctx := errgroup.WithContext(t.Context())
	cpu, began := cpuTime(t, server.processes), time.Now()
	for _, send := range calls {
		g.Go(func() error {
			for sent := began; sent.Sub(began) < *period; {
				i := int(next.Add(1)) - 1
				if i >= len(requests) {
					break
				}
				reply, err := send(ctx, requests[i])
				if err != nil {
					return err
				}
				took[i], sent = time.Since(sent), time.Now()
				if i%verifyEvery == 0 {
					replies[i] = reply
				}
			}
			return nil
		})
	}
	Check(t, g.Wait())
	elapsed, n := time.Since(began), min(int(next.Load()), len(requests))
	cpu = cpuTime(t, server.processes) - cpu

	for i := 0; i < n; i += verifyEvery {
		Check(t, server.verify(subjects[i], replies[i]))
	}
	p50, p99 := percentiles(took[:n])
	return result{
		rate:   float64(n) / elapsed.Seconds(),
		p50:    p50,
		p99:    p99,
		cpu:    cpu.Seconds() * 1e6 / float64(n),
		memory: memory(t, server.processes[0]),
	}
}

// percentiles returns p50 and p99 in milliseconds.
func percentiles(times []time.Duration) (p50, p99 float64) {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1e3, times[len(times)*99/100].Seconds() * 1e3
}

// cpuTime returns user and system time, including that of child processes, which Linux counts in ticks of 10 ms.
func cpuTime(t TB, processes []*Process) (sum time.Duration) {
	for _, p := range processes {
		for _, pid := range append(strings.Fields(Read(t, "/proc", p.PID(), "task", p.PID(), "children")), p.PID()) {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			if err != nil {
				continue // The child has ended, so its time is in its parent's.
			}
			for _, ticks := range strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))[11:15] {
				sum += time.Duration(Must(strconv.Atoi(ticks))(t)) * 10 * time.Millisecond
			}
		}
	}
	return sum
}

func memory(t TB, p *Process) float64 { return Must(p.MiB("VmRSS"))(t) }

// peakMemory polls a process until it ends, and returns its peak MiB. Its rusage would include its parent's memory.
func peakMemory(p *Process) (peak float64) {
	for {
		if now, err := p.MiB("VmHWM"); err == nil {
			peak = now
		}
		select {
		case <-p.Exited():
			return peak
		case <-time.After(10 * time.Millisecond):
		}
	}
}
