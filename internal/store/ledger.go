package store

import (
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

// Head implements [engine.Store].
func (s *Store) Head(ctx context.Context) (engine.Head, error) { return s.readHead(ctx, selectHead) }

func (t *tx) Head(context.Context) (engine.Head, error) { return t.head, t.failure }

// readHead runs a query for headColumns, and scans any further columns into more.
func (q queries) readHead(ctx context.Context, query string, more ...any) (h engine.Head, err error) {
	places := []any{
		&h.Seq, timeColumn{&h.Time}, timeColumn{&h.Settled}, &h.Pruned, &h.Series, &h.Epoch,
		&h.PolicyVersion, &h.RootVersion, &h.RevocationVersion, &h.ResetVersion,
	}
	err = q.one(ctx, query, nil, append(places, more...)...)
	return h, err
}

// indexColumns are the columns by which a record is searched. They copy fields of the record.
type indexColumns struct {
	seq, time, expiresAt                         int64
	outcome, agent, session, destination, serial string
	// mention is 0 in the record that creates a certificate, and seq in any other. A unique index on the serial and
	// mention therefore lets each serial be created once, and mentioned any number of times.
	mention int64
}

func indexColumnsOf(r *ledger.Record) indexColumns {
	c := indexColumns{
		seq:         r.Seq,
		time:        micros(r.Time),
		expiresAt:   micros(r.ExpiresAt),
		outcome:     string(r.Outcome),
		agent:       r.Agent,
		session:     r.Session,
		destination: r.Destination,
		serial:      r.Serial,
	}
	if !r.MakesCertificate() {
		c.mention = r.Seq
	}
	return c
}

// describe reports whether the columns are those of the record with this JSON.
func (c indexColumns) describe(record []byte) bool {
	var r ledger.Record
	if err := json.Unmarshal(record, &r); err != nil {
		return false
	}
	return indexColumnsOf(&r) == c
}

func (t *tx) Append(ctx context.Context, records []ledger.Record, h engine.Head) error {
	t.head = h
	if err := t.appendRecords(ctx, records); err != nil {
		return t.fail(err)
	}
	const update = `UPDATE head SET seq = $1, time = $2, settled = $3, pruned = $4, series = $5, epoch = $6,
		policy = $7, roots = $8, standing = $9, resets = $10, edge = $11 WHERE id = 1`
	return t.write(ctx, update, h.Seq, micros(h.Time), micros(h.Settled), h.Pruned, h.Series, h.Epoch,
		h.PolicyVersion, h.RootVersion, h.RevocationVersion, h.ResetVersion, t.edge)
}

func (t *tx) appendRecords(ctx context.Context, records []ledger.Record) (err error) {
	if len(records) == 0 {
		return nil
	}
	hashes := make([]tlog.Hash, len(records))
	for i := range records {
		if hashes[i], err = t.insert(ctx, &records[i]); err != nil {
			return err
		}
	}
	return t.addToTree(ctx, records[0].Seq-1, hashes)
}

// insert stores one record, and returns its hash.
func (t *tx) insert(ctx context.Context, r *ledger.Record) (tlog.Hash, error) {
	text, err := json.Marshal(r)
	if err != nil {
		return tlog.Hash{}, err
	}
	c := indexColumnsOf(r)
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

// Entries implements [engine.Store].
func (s *Store) Entries(ctx context.Context, after, through int64) (entries []ledger.Entry, err error) {
	through = min(through, after+entriesAtOnce)
	firstIndex := tlog.StoredHashIndex(0, after)
	hashes, err := s.hashes(ctx, firstIndex, tlog.StoredHashIndex(0, through-1))
	if err != nil {
		return nil, err
	}
	const query = `SELECT seq, time, mention, expires_at, outcome,
			COALESCE(agent, ''), COALESCE(session, ''), COALESCE(destination, ''), COALESCE(serial, ''), record
		FROM ledger WHERE seq > $1 AND seq <= $2 ORDER BY seq`
	size := 0
	err = s.each(ctx, query, []any{after, through}, func(rows row) error {
		var (
			c indexColumns
			e ledger.Entry
		)
		err := rows.Scan(&c.seq, &c.time, &c.mention, &c.expiresAt, &c.outcome,
			&c.agent, &c.session, &c.destination, &c.serial, &e.Record)
		if err != nil {
			return err
		}
		e.Seq = c.seq
		if i := tlog.StoredHashIndex(0, c.seq-1) - firstIndex; i < int64(len(hashes)) {
			e.Hash = hashes[i]
		}
		// A verifier finds a record that does not match its hash. It cannot see the index columns, so check those here.
		if tlog.RecordHash(e.Record) == e.Hash && !c.describe(e.Record) {
			return errIndexColumnsChanged(c.seq)
		}
		entries = append(entries, e)
		if size += len(e.Record); size >= engine.PageBytes {
			return errPageFull
		}
		return nil
	})
	return entries, unlessPageFull(err)
}

func errIndexColumnsChanged(seq int64) error {
	return ca.Errorf(ca.LedgerBroken,
		"record %d was changed: its index columns differ from its content, so a search would miss it", seq).
		WithHint("keep a copy of the database, and find out who can write to it")
}
