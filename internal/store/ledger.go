package store

import (
	"cmp"
	"context"
	"encoding/json"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// entriesAtOnce is the most records that one call of [Store.Entries] returns.
const entriesAtOnce = 500

const (
	headColumns = "seq, time, settled, pruned, series, epoch, policy, roots, standing, resets"
	selectHead  = "SELECT " + headColumns + " FROM head"

	recordColumns = "seq, time, outcome, agent, session, destination, serial, mention, expires_at, record"
)

// lockHead reads the head with the tree's edge, and locks it. An SQLite transaction already excludes all others.
var lockHead = dialectSQL{
	sqlite:   "SELECT " + headColumns + ", edge FROM head",
	postgres: "SELECT " + headColumns + ", edge FROM head FOR UPDATE",
}

// insertRecord runs for every record. OR FAIL spares SQLite a journal for undoing this one statement, which it does not
// need because a failure undoes the whole transaction. SQLite's driver also binds a "?" with less work than a "$1".
var insertRecord = dialectSQL{
	sqlite:   "INSERT OR FAIL INTO ledger (" + recordColumns + ") VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
	postgres: "INSERT INTO ledger (" + recordColumns + ") VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
}

// Head implements [ca.Store].
func (s *Store) Head(ctx context.Context) (engine.Head, error) { return s.readHead(ctx, selectHead) }

func (t *tx) Head(context.Context) (engine.Head, error) { return t.head, t.failure }

// readHead runs a query for headColumns, and scans any further columns into more.
func (q queries) readHead(ctx context.Context, query string, more ...any) (h engine.Head, err error) {
	places := []any{
		&h.Seq, instant{&h.Time}, instant{&h.Settled}, &h.Pruned, &h.Series, &h.Epoch,
		&h.PolicyVersion, &h.RootVersion, &h.RevocationVersion, &h.ResetVersion,
	}
	err = q.one(ctx, query, nil, append(places, more...)...)
	return h, err
}

// A filing is the columns that a record is found by.
type filing struct {
	seq, time, mention, expiresAt                int64
	outcome, agent, session, destination, serial string
}

func file(r *ledger.Record) filing {
	f := filing{r.Seq, micros(r.Time), r.Seq, micros(r.ExpiresAt), string(r.Outcome), r.Agent, r.Session, r.Destination, r.Serial}
	if r.MakesCertificate() {
		f.mention = 0
	}
	return f
}

func (t *tx) Append(ctx context.Context, records []ledger.Record, h engine.Head) (err error) {
	hashes := make([]tlog.Hash, len(records))
	for i := 0; i < len(records) && err == nil; i++ {
		hashes[i], err = t.insert(ctx, &records[i])
	}
	if err == nil && len(records) > 0 {
		err = t.grow(ctx, records[0].Seq-1, hashes)
	}
	if err == nil {
		err = t.write(ctx, `UPDATE head SET seq = $1, time = $2, settled = $3, pruned = $4, series = $5, epoch = $6,
			policy = $7, roots = $8, standing = $9, resets = $10, edge = $11 WHERE id = 1`,
			h.Seq, micros(h.Time), micros(h.Settled), h.Pruned, h.Series, h.Epoch,
			h.PolicyVersion, h.RootVersion, h.RevocationVersion, h.ResetVersion, t.edge)
	}
	t.head, t.failure = h, cmp.Or(t.failure, err)
	return err
}

func (t *tx) insert(ctx context.Context, r *ledger.Record) (tlog.Hash, error) {
	text, err := json.Marshal(r)
	if err != nil {
		return tlog.Hash{}, err
	}
	c := file(r)
	err = t.write(ctx, t.pick(insertRecord), c.seq, c.time, c.outcome,
		orNull(c.agent), orNull(c.session), orNull(c.destination), orNull(c.serial),
		c.mention, c.expiresAt, string(text))
	if err != nil {
		return tlog.Hash{}, err
	}
	if r.Outcome == ledger.Refused && r.Session != "" {
		err = t.countRefusal(ctx, *r)
	}
	return tlog.RecordHash(text), err
}

// Entries implements [ca.Store].
func (s *Store) Entries(ctx context.Context, after, through int64) (entries []ledger.Entry, err error) {
	through, from := min(through, after+entriesAtOnce), tlog.StoredHashIndex(0, after)
	hashes, err := s.hashes(ctx, from, tlog.StoredHashIndex(0, through-1))
	if err != nil {
		return nil, err
	}
	size := 0
	err = s.each(ctx, `SELECT seq, time, mention, expires_at, outcome, COALESCE(agent, ''), COALESCE(session, ''), COALESCE(destination, ''), COALESCE(serial, ''), record
		FROM ledger WHERE seq > $1 AND seq <= $2 ORDER BY seq`, []any{after, through}, func(rows row) error {
		var (
			f filing
			e ledger.Entry
			r ledger.Record
		)
		if err := rows.Scan(&f.seq, &f.time, &f.mention, &f.expiresAt, &f.outcome, &f.agent, &f.session, &f.destination, &f.serial, &e.Record); err != nil {
			return err
		}
		if i := tlog.StoredHashIndex(0, f.seq-1) - from; i < int64(len(hashes)) {
			e.Hash = hashes[i]
		}
		// One that does not match its hash is for the reader to find. This it could not.
		e.Seq = f.seq
		if tlog.RecordHash(e.Record) == e.Hash && (json.Unmarshal(e.Record, &r) != nil || file(&r) != f) {
			return ca.Errorf(ca.LedgerBroken, "record %d was changed: it is filed under other values than it holds, so a search would miss it", f.seq).
				WithHint("keep a copy of the database, and find out who can write to it")
		}
		entries = append(entries, e)
		if size += len(e.Record); size >= engine.PageBytes {
			return errPageFull
		}
		return nil
	})
	return entries, unlessPageFull(err)
}
