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

const entriesAtOnce = 500

// Head implements [ca.Store].
func (s *Store) Head(ctx context.Context) (engine.Head, error) { return s.readHead(ctx, " FROM head") }

func (t *tx) Head(context.Context) (engine.Head, error) { return t.head, t.failure }

func (q queries) readHead(ctx context.Context, rest string, more ...any) (h engine.Head, err error) {
	const columns = "seq, time, settled, pruned, series, epoch, policy, roots, standing, resets"
	places := []any{
		&h.Seq, instant{&h.Time}, instant{&h.Settled}, &h.Pruned, &h.Series, &h.Epoch,
		&h.PolicyVersion, &h.RootVersion, &h.RevocationVersion, &h.ResetVersion,
	}
	err = q.one(ctx, "SELECT "+columns+rest, nil, append(places, more...)...)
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
		err = t.write(ctx, `UPDATE head SET seq = ?, time = ?, settled = ?, pruned = ?, series = ?, epoch = ?,
			policy = ?, roots = ?, standing = ?, resets = ?, edge = ? WHERE id = 1`,
			h.Seq, micros(h.Time), micros(h.Settled), h.Pruned, h.Series, h.Epoch,
			h.PolicyVersion, h.RootVersion, h.RevocationVersion, h.ResetVersion, t.edge)
	}
	t.head, t.failure = h, cmp.Or(t.failure, err)
	return err
}

func (t *tx) insert(ctx context.Context, r *ledger.Record) (tlog.Hash, error) {
	text, err := json.Marshal(r)
	if f := file(r); err == nil {
		// OR FAIL spares SQLite a journal for undoing this one statement. A failure undoes them all.
		err = t.write(ctx, "INSERT OR FAIL INTO ledger (seq, time, outcome, agent, session, destination, serial, mention, expires_at, record) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
			f.seq, f.time, f.outcome, orNull(f.agent), orNull(f.session), orNull(f.destination), orNull(f.serial), f.mention, f.expiresAt, string(text))
	}
	if err == nil && r.Outcome == ledger.Refused && r.Session != "" {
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
		FROM ledger WHERE seq > ? AND seq <= ? ORDER BY seq`, []any{after, through}, func(rows row) error {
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
