package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/store"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

var (
	records = flag.Int("records", 10_000_000, "scale: how many the ledger has, of about 800 bytes each on disk")
	endure  = flag.Duration("endure", 10*time.Minute, "scale: how long memory is watched under load")
)

const (
	manyDestinations, manyAgents, eachAgent = 1000, 100, 100 // So there are 10,000 grants.
	manySessions                            = 100_000
)

func largePolicy() string {
	var destinations, agents, grants strings.Builder
	for i := range manyDestinations {
		fmt.Fprintf(&destinations, "  d%d: {kind: x509}\n", i)
	}
	for a := range manyAgents {
		fmt.Fprintf(&agents, "  %s: {rate_limit: 1000000/s}\n", agentName(a))
		for i := range eachAgent {
			fmt.Fprintf(&grants, "  - {name: g%d-%d, who: %s, what: d%d}\n", a, i, agentName(a),
				(a*10+i)%manyDestinations)
		}
	}
	return fmt.Sprintf("destinations:\n%sagents:\n%sgrants:\n%s", &destinations, &agents, &grants)
}

func agentName(n int) string {
	if n == 0 {
		return subjectName
	}
	return fmt.Sprint("a", n)
}

// measureScale compares a large deployment with an empty one, under the same requests.
func measureScale(t TB) {
	w, subjects := workload{kind: "x509", csr: true, destinations: eachAgent}, newSubjects(t)
	small, large := w.deploy(t), deploy(t, setup{}, largePolicy())
	large.processes[0].Stop(syscall.SIGTERM)
	sample, bytes := fill(t, filepath.Join(large.dir, "mayfly.db"))
	began := time.Now()
	large.serve(t)
	atMost("At scale, start-up", time.Since(began).Seconds(), 3, " s")

	var (
		runs   [2][]result
		ratios []float64
	)
	for i := range *rounds {
		for j, d := range []*deployment{small, large} {
			runs[j] = append(runs[j], measure(t, w.against(t, d), subjects))
		}
		ratios = append(ratios, runs[1][i].cpu/runs[0][i].cpu)
	}
	atMost("At scale, issuing's CPU to an empty store's", median(ratios), 1.25, "x")
	fmt.Printf("\nEach certificate takes %d bytes of the database.\n\n"+
		"| Store | Per second | Server CPU µs | MiB |\n|---|--:|--:|--:|\n", bytes)
	for i, name := range []string{"Empty", "Large"} {
		r := medians(runs[i])
		fmt.Printf("| %s | %.0f | %.0f | %.0f |\n", name, r.rate, r.cpu, r.memory)
	}
	watchMemory(t, large, subjects)
	timeCommands(t, large, sample)
}

// fill writes sessions, and certificates' records like the CA's own, straight to the store: through the API it
// would take an hour. It returns an old record, and the bytes of database per certificate.
func fill(t TB, path string) (sample ledger.Record, bytes int64) {
	ctx, s := t.Context(), Must(store.Open(t.Context(), path))(t)
	defer s.Close()
	sessions := make([]*engine.Session, manySessions)
	commit := func(n int, record func(engine.Tx, *ledger.Record)) {
		Check(t, s.Update(ctx, func(tx engine.Tx) error {
			head := Must(tx.Head(ctx))(t)
			// The tree has a row for each Append, so the batches must be as large as the CA's own.
			for list := range slices.Chunk(make([]ledger.Record, n), 100) {
				for i := range list {
					head.Seq++
					list[i] = ledger.Record{Seq: head.Seq, Time: head.Time, PolicyVersion: head.PolicyVersion}
					record(tx, &list[i])
				}
				Check(t, tx.Append(ctx, list, head))
			}
			return nil
		}))
	}
	commit(manySessions, func(tx engine.Tx, r *ledger.Record) {
		n := int(r.Seq % manySessions)
		sessions[n] = &engine.Session{
			Seq: r.Seq, ID: strings.ToLower(rand.Text()), Agent: agentName(n % manyAgents), StartedBy: "operator/admin",
			StartedAt: r.Time, ExpiresAt: r.Time.Add(policy.DefaultSessionTTL),
			TokenHash: ca.Fingerprint([]byte(rand.Text())), TokenUsed: true, Key: ca.Fingerprint([]byte(rand.Text())),
		}
		r.Event = "session.start"
		r.Outcome = ledger.Changed
		r.Caller = "operator/admin"
		r.Agent = sessions[n].Agent
		r.Session = sessions[n].ID
		Check(t, tx.PutSession(ctx, sessions[n]))
	})
	before, key := Must(os.Stat(path))(t).Size(), ca.Fingerprint(nil)
	for done := 0; done < *records; done += 100_000 {
		commit(min(100_000, *records-done), func(_ engine.Tx, r *ledger.Record) {
			n := int(r.Seq / 10 % manySessions)
			a, i := n%manyAgents, int(r.Seq*7%eachAgent)
			r.Event = "issue"
			r.Outcome = ledger.Issued
			r.Kind = pki.X509
			r.Generation = 1
			r.From = "127.0.0.1"
			r.Key = key
			r.ExpiresAt = r.Time.Add(policy.DefaultTTL)
			r.Agent = sessions[n].Agent
			r.Session = sessions[n].ID
			r.Login = sessions[n].Agent
			r.Caller = "agent/" + sessions[n].Agent
			r.Destination = fmt.Sprint("d", (a*10+i)%manyDestinations)
			r.Rule = fmt.Sprintf("g%d-%d", a, i)
			r.Serial = fmt.Sprintf("40%034x", r.Seq)
			if done == 0 && a == 1 {
				sample = *r
			}
		})
	}
	Check(t, s.Close())
	return sample, (Must(os.Stat(path))(t).Size() - before) / int64(*records)
}

// watchMemory issues without pause, while each caller ends its session and starts another now and then.
func watchMemory(t TB, d *deployment, subjects []*subject) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	g, ctx := errgroup.WithContext(ctx)
	for range *callers {
		g.Go(func() error {
			for ctx.Err() == nil {
				if err := oneSession(ctx, d, subjects[:1000]); ctx.Err() == nil && err != nil {
					return err
				}
			}
			return nil
		})
	}
	var samples []float64
	for range 10 {
		time.Sleep(*endure / 10)
		samples = append(samples, memory(t, d.processes[0]))
	}
	stop()
	Check(t, g.Wait())
	fmt.Printf("\nMiB over %s of load: %.0f\n", *endure, samples)
	atMost("At scale, memory late in a long run to early", slices.Max(samples[7:])/slices.Max(samples[:3]), 1.1, "x")
}

func oneSession(ctx context.Context, d *deployment, subjects []*subject) error {
	started, err := d.operator.API.StartSession(ctx, &pb.StartSessionRequest{Agent: subjectName})
	if err != nil {
		return err
	}
	c, err := client.Enroll(ctx, started.GetToken())
	if err != nil {
		return err
	}
	defer c.Close()
	for i, s := range subjects {
		if _, err := c.API.Issue(ctx, &pb.IssueRequest{
			Destination: fmt.Sprint("d", i%eachAgent), Key: &pb.IssueRequest_PublicKey{PublicKey: s.x509Key},
		}); err != nil {
			return err
		}
	}
	_, err = d.operator.API.EndSession(ctx, &pb.EndSessionRequest{Id: started.GetSession().GetId()})
	return err
}
