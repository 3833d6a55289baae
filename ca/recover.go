package ca

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// A Recovery says what [Recover] did, and what it cannot know.
type Recovery struct {
	Had, Has int64     // records: by the mark, and in the store before the recovery
	MarkedAt time.Time // zero if there was no mark

	SessionsEnded int64
	GuardTokens   int      // that were voided
	Blocks        []Target // that were put back

	// LostPolicy is the version that was in force, if the store lacks it, and LostSource that file's fingerprint.
	LostPolicy  int
	LostSource  string
	RootsDiffer bool // some step of a rotation is known to be lost
	Authorities []*Authority
	Guards      []*Guard // of which some may have been removed since
	Pins        []string
}

// Recover makes a store that was restored fit to serve from. Whatever was revoked
// or spent in the records that it lost belonged to a session or a token, so it ends them all.
// No server may be running.
func Recover(ctx context.Context, cfg Config) (*Recovery, error) {
	c := newCA(cfg)
	m, err := c.readMark(ctx)
	if err != nil {
		return nil, err
	} else if m == nil {
		m = &mark{}
	}
	before, err := c.store.Head(ctx)
	if err != nil {
		return nil, storeError(err)
	}
	if err := c.setUp(ctx, cfg.ReplaceUnsafeRoot); err != nil {
		return nil, err
	}
	v, err := c.current(ctx)
	if err != nil {
		return nil, err
	}
	r := &Recovery{Has: before.Seq, MarkedAt: m.Time, RootsDiffer: m.Roots > before.Roots}
	if r.Had, _ = ledger.SizeOf(m.Checkpoint); m.Policy >= v.Policy && m.Policy > 0 && m.PolicySource != Fingerprint(v.policy.Source) {
		r.LostPolicy, r.LostSource = m.Policy, m.PolicySource
	}
	r.Blocks = slices.DeleteFunc(m.Blocks, func(b Target) bool { return slices.Contains(v.blocks, b) })
	_, r.Pins = c.Roots()
	if err := c.commit(ctx, func(t *tx) error { return t.recover(r, m.Checkpoint) }); err != nil {
		return nil, err
	}
	signed, err := c.Checkpoint(ctx)
	if err != nil {
		return nil, err
	}
	return r, c.writeMark(ctx, signed)
}

func (t *tx) recover(r *Recovery, lost string) (err error) {
	if r.SessionsEnded, err = t.EndSessions(t.ctx, "", t.head.Time); err != nil {
		return err
	}
	record := Record{Event: "recover", Outcome: Changed, Caller: callerCA}
	record.note("lost_checkpoint", lost, "sessions_ended", strconv.FormatInt(r.SessionsEnded, 10))
	t.record(record)
	t.head.Standing++
	for _, b := range r.Blocks {
		record := Record{Event: "revoke", Outcome: Changed, Caller: callerCA, Details: map[string]string{"by": string(b.By)}}
		if record.Destination = b.Name; b.By == ByAgent {
			record.Agent, record.Destination = b.Name, ""
		}
		t.record(record)
		if err := t.PutBlock(t.ctx, b, true); err != nil {
			return err
		}
	}
	guards, err := t.Guards(t.ctx, "")
	if err != nil {
		return err
	}
	for _, g := range guards {
		if g.Key != "" {
			r.Guards = append(r.Guards, g)
			continue
		}
		if err := t.removeGuard(g, callerCA); err != nil {
			return err
		}
		r.GuardTokens++
	}
	if r.Authorities, err = t.Authorities(t.ctx); err != nil {
		return err
	}
	for _, a := range r.Authorities {
		// No rotation may retire a root before what it signed in the lost records has expired.
		longest := map[bool]time.Duration{true: MaxTTL, false: HostTTL}[a.Purpose == ForClients]
		if err := t.Cover(t.ctx, a.ID, a.in(Active).Number, t.head.Time.Add(longest)); err != nil {
			return err
		}
		if a.Purpose == ForClients {
			if _, err := t.revokeCertificates(Target{ByDestination, a.Destination}); err != nil {
				return err
			}
		}
	}
	return nil
}
