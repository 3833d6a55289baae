package engine

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// A Recovery says what [Recover] did, and what it cannot know.
type Recovery struct {
	RecordsWitnessed, RecordsStored int64     // records: by the mark, and in the store before the recovery
	WitnessedAt                     time.Time // zero if there was no mark

	SessionsEnded int64
	GuardTokens   int      // that were voided
	Blocks        []Target // that were put back
	GuardsRemoved []*Guard // that the mark shows to have been removed since
	// WitnessLost means that the mark knows no more than the store. It may have been restored too.
	WitnessLost bool

	// LostPolicy is the version that was in force, if the store lacks it, and LostSource that file's fingerprint.
	LostPolicy  int
	LostSource  string
	Replaced    []string // authorities that had dropped a root, which the store would have brought back
	Authorities []*rotation.Authority
	Guards      []*Guard // that the mark cannot vouch for, so that some may have been removed since
	Pins        []string

	locked bool
}

// recoveryLock is the block that a recovery leaves when it has lost the policy in force. The one
// that the store has may name a key or a grant that was taken away.
var recoveryLock = Target{"recovery", "everything"}

func isRecoveryLock(t Target) bool { return t == recoveryLock || t == restored }

func errRecoveryLock() *ca.Error {
	return ca.Errorf(ca.NoPolicy, "the policy in force was lost with a restore, so no session starts").WithHint("an operator must run `mayfly policy apply FILE`")
}

// Recover makes a store that was restored fit to serve from. Whatever was revoked
// or spent in the records that it lost belonged to a session or a token, so it ends them all.
// It takes an empty store, and starts a new CA, only if anew is set. A server that is still running serves no more.
func Recover(ctx context.Context, cfg Config, anew bool) (*Recovery, error) {
	c := newCA(cfg)
	m, err := c.readWitness(ctx)
	if err != nil {
		return nil, err
	} else if m == nil {
		m = &witness{}
	}
	before, err := c.store.Head(ctx)
	if err != nil {
		return nil, storeError(err)
	} else if before.Seq == 0 && !anew {
		return nil, ca.Errorf(ca.StoreBehind, "nothing was changed: the database is empty, so there is nothing to recover").
			WithHint("check `store` in mayfly.yaml, or restore a backup; to give the deployment up and make new roots, add --new-ca")
	}
	if !cfg.ReplaceUnsafeRoot {
		if err := c.requireOwnKeys(ctx); err != nil {
			return nil, err
		}
	}
	// A spare key of the backup may have become a root since, and have leaked.
	if err := c.commit(ctx, func(t *txn) error { return t.DropSpareKeys(t.ctx) }); err != nil {
		return nil, err
	}
	if err := c.setUp(ctx, cfg.ReplaceUnsafeRoot); err != nil {
		return nil, err
	}
	v, err := c.current(ctx)
	if err != nil {
		return nil, err
	}
	r := &Recovery{RecordsStored: before.Seq, WitnessedAt: m.Time}
	r.RecordsWitnessed, _ = ledger.SizeOf(m.Checkpoint)
	if m.Policy >= v.PolicyVersion && m.Policy > 0 && m.PolicySource != ca.Fingerprint(v.policy.Source) {
		r.LostPolicy, r.LostSource = m.Policy, m.PolicySource
	}
	r.WitnessLost = r.RecordsStored > 0 && r.RecordsWitnessed <= r.RecordsStored
	r.locked = r.LostPolicy > 0 || r.WitnessLost || slices.Contains(m.Blocks, recoveryLock)
	guards, err := c.store.Guards(ctx, "")
	if err != nil {
		return nil, storeError(err)
	}
	guarded := slices.Collect(maps.Values(m.Guards))
	for _, g := range guards {
		guarded = append(guarded, g.Destination)
	}
	r.Blocks = slices.DeleteFunc(m.Blocks, func(b Target) bool { return slices.Contains(v.blocks, b) || isRecoveryLock(b) })
	for _, a := range v.authorities {
		// It may have been dropped for having leaked, and guards would install it again.
		dropped := m.Oldest[a.ID] > a.trusted[0].number
		// Before there were series, SSH serials were random, so no revocation list can name the lost ones.
		unnamable := before.Series < firstSeries && a.Purpose == rotation.ForClients && a.Kind.Traits().ShortSerials &&
			slices.Contains(guarded, a.Destination)
		if dropped || unnamable {
			if _, err := c.rotate(ctx, a.ID, rotation.Compromise, callerCA); err != nil {
				return nil, err
			}
			r.Replaced = append(r.Replaced, a.String())
		}
	}
	slices.Sort(r.Replaced)
	_, r.Pins = c.Roots()
	if err := c.commit(ctx, func(t *txn) error { return t.recover(r, m) }); err != nil {
		return nil, err
	}
	signed, err := c.currentCheckpoint(ctx)
	if err != nil {
		return nil, err
	}
	return r, c.writeWitness(ctx, signed)
}

func (t *txn) recover(r *Recovery, m *witness) (err error) {
	if r.SessionsEnded, err = t.EndSessions(t.ctx, "", t.now, t.settled); err != nil {
		return err
	}
	record := ledger.Record{Event: ledger.EventRecover, Outcome: ledger.Changed, Caller: callerCA}
	record.AddDetails("lost_checkpoint", m.Checkpoint, "sessions_ended", strconv.FormatInt(r.SessionsEnded, 10))
	t.record(record)
	t.skipLostNumbers(r, m)
	if err := t.PutBlock(t.ctx, restored, false); err != nil {
		return err
	}
	if r.locked {
		if err := t.PutBlock(t.ctx, recoveryLock, true); err != nil {
			return err
		}
	}
	for _, b := range r.Blocks {
		record := ledger.Record{Event: ledger.EventRevoke, Outcome: ledger.Changed, Caller: callerCA, Details: map[string]string{"by": string(b.By)}}
		record.Destination = b.Name
		if b.By == ByAgent {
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
		markKnows := m.Guards != nil && !r.WitnessLost
		switch {
		case g.Key == "":
			r.GuardTokens++
		case !markKnows:
			r.Guards = append(r.Guards, g)
			continue
		case m.Guards[g.ID] == "":
			r.GuardsRemoved = append(r.GuardsRemoved, g)
		default:
			continue
		}
		if err := t.removeGuard(g, callerCA); err != nil {
			return err
		}
	}
	if r.Authorities, err = t.Authorities(t.ctx); err != nil {
		return err
	}
	for _, a := range r.Authorities {
		// No rotation may retire a root before what it signed in the lost records has expired.
		longest := protocol.HostTTL
		if a.Purpose == rotation.ForClients {
			longest = policy.MaxTTL
		}
		if err := t.RaiseLastExpiry(t.ctx, a.ID, a.In(rotation.Active).Number, t.now.Add(longest)); err != nil {
			return err
		}
		if a.Purpose == rotation.ForClients {
			if err := t.revokeAllSoFar(a); err != nil {
				return err
			}
		}
	}
	return nil
}

const (
	// firstSeries is what a new head has. One that was migrated has less, until it gives out a series.
	firstSeries = 100_000_000_000
	// lastSeriesStart leaves room for more series, whatever the clock says.
	lastSeriesStart = 900_000_000_000
	seriesTick      = 10 * time.Millisecond
	// unmarkedNumbers is more revisions or series than are used up between two marks.
	unmarkedNumbers = 10_000
)

var seriesEpoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// skipLostNumbers moves the counters past all that the lost records can have used. A mark that is later than the
// store says how far they got. In case it is not, they also move up to the clock, which grows faster than they do.
func (t *txn) skipLostNumbers(r *Recovery, m *witness) {
	if !r.WitnessLost {
		t.head.RevocationVersion = max(t.head.RevocationVersion, m.Revision+unmarkedNumbers)
		t.head.Series = max(t.head.Series, m.Series+unmarkedNumbers)
	}
	byClock := min(firstSeries+int64(t.now.Sub(seriesEpoch)/seriesTick), lastSeriesStart)
	t.head.Series = max(t.head.Series, byClock, firstSeries)
	t.head.RevocationVersion = max(t.head.RevocationVersion+1, t.now.UnixMicro())
	t.head.Epoch = max(t.head.Epoch+1, t.head.RevocationVersion)
	t.head.ResetVersion++
}

// revokeAllSoFar revokes the credentials of a's destination, also those that only the lost records knew of.
func (t *txn) revokeAllSoFar(a *rotation.Authority) error {
	if _, err := t.revokeCertificates(Target{ByDestination, a.Destination}); err != nil {
		return err
	}
	t.head.Series++
	prefix, length := seriesPrefix(a.Kind, t.head.Series)
	floor := protocol.AllBelow + prefix + strings.Repeat("0", length-len(prefix))
	r := Revocation{Serials: floor, Revision: t.head.RevocationVersion, KeepUntil: t.head.Time.Add(protocol.MaxSessionTTL)}
	return t.PutRevocation(t.ctx, a.Destination, r, t.now)
}
