package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
)

// replicaTimeout is how long a replica may go without a heartbeat before it counts as gone.
const replicaTimeout = time.Minute

type replicaReader interface {
	Replicas(ctx context.Context) ([]Replica, error)
}

type replicaWriter interface {
	// PutReplica raises the replica's Beat by itself.
	PutReplica(ctx context.Context, r Replica) error
	RemoveReplica(ctx context.Context, id string) error
}

// A Replica is what a server tells the others that share its store.
type Replica struct {
	ID, Name string
	Beat     int64     // counts its heartbeats, so that no clock is needed to see that it is alive
	Clock    time.Time // its wall clock at the last heartbeat
	Features []string  // what it knows of the policy language
}

// A peer is another replica as this one last saw it.
type peer struct {
	Replica

	seenAt time.Duration // this process's uptime when the beat last changed
	offset time.Duration // its clock minus ours, if the two disagree
}

// peers are the other replicas. Only a round of maintenance, which holds CA.maintenanceMu, uses them.
type peers struct {
	byID map[string]peer
	// These are the wall clock and the uptime when the replicas were last read.
	lookedAt     time.Time
	lookedUptime time.Duration
}

// heartbeatReplica stores this replica's beat, compares clocks with the others, and removes those that have gone.
func (c *CA) heartbeatReplica(ctx context.Context) error {
	if !c.shared {
		return nil
	}
	known := c.peers
	seen, err := commitValue(ctx, c, nil, func(t *txn) (peers, error) {
		seen := peers{byID: map[string]peer{}, lookedAt: t.now, lookedUptime: c.clock.uptime()}
		replicas, err := t.Replicas(t.ctx)
		if err != nil {
			return seen, err
		}
		for _, r := range replicas {
			if r.ID == c.replica.ID {
				continue
			}
			p := known.update(r, seen)
			if seen.lookedUptime-p.seenAt < replicaTimeout {
				seen.byID[r.ID] = p
			} else if err := t.write().RemoveReplica(t.ctx, r.ID); err != nil {
				return seen, err
			}
		}
		self := c.replica
		self.Clock = t.now
		return seen, t.write().PutReplica(t.ctx, self)
	})
	if err != nil {
		return err
	}
	c.peers = seen
	var lead time.Duration
	for _, p := range seen.byID {
		lead = max(lead, -p.offset)
	}
	c.clock.setLead(lead)
	return nil
}

// update returns what is now known of r. last is the previous reading of the replicas, and current is this one.
func (last peers) update(r Replica, current peers) peer {
	p, known := last.byID[r.ID]
	if known && p.Beat == r.Beat {
		return p
	}
	p = peer{Replica: r, seenAt: current.lookedUptime}
	if !known {
		return p // Its beat may be of any age.
	}
	// The replica read its clock between the two readings.
	earliest := current.lookedAt.Add(last.lookedUptime - current.lookedUptime)
	if r.Clock.Sub(current.lookedAt) > clockTolerance || earliest.Sub(r.Clock) > clockTolerance {
		p.offset = r.Clock.Sub(current.lookedAt)
	}
	return p
}

func (last peers) warnings() (list []error) {
	for _, p := range last.byID {
		if p.offset == 0 {
			continue
		}
		relation := "ahead of"
		if p.offset < 0 {
			relation = "behind"
		}
		list = append(list, ca.Errorf(ca.ClockSuspect, "the clock of replica %s is %s this server's", p.Name, relation).
			WithHint("check the time service on both; they differ by about %s", p.offset.Abs().Round(time.Second)))
	}
	return list
}

// checkReplicasKnow fails if a live replica could not read the policy.
func checkReplicasKnow(ctx context.Context, store replicaReader, p *policy.Policy) error {
	replicas, err := store.Replicas(ctx)
	if err != nil {
		return storeError(err)
	}
	for _, r := range replicas {
		known := func(feature string) bool { return slices.Contains(r.Features, feature) }
		unknown := slices.DeleteFunc(slices.Clone(p.Features), known)
		if len(unknown) > 0 {
			const problem = "the policy uses %s, which replica %s does not know"
			return ca.Errorf(ca.BadPolicy, problem, strings.Join(unknown, ", "), r.Name).
				WithHint("upgrade every replica first; one that crashed is forgotten after a minute")
		}
	}
	return nil
}

func (c *CA) removeReplica(ctx context.Context) error {
	if !c.shared {
		return nil
	}
	return c.commit(ctx, func(t *txn) error { return t.write().RemoveReplica(t.ctx, c.replica.ID) })
}
