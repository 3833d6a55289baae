package store

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

const (
	diskFullCode = "53100"

	// The margin is given up first, and lets agents go on while `status` warns. The reserve is given up second.
	marginTable  = "disk_margin"
	reserveTable = "disk_reserve"
	// The probe is filled along with them and dropped again. It shows that there is room beside them.
	probeTable = "disk_probe"
	probeSize  = 8 * mebibyte

	// refillEvery keeps tries that fail, each of which fills the disk for a moment, from coming often.
	refillEvery = 3 * time.Second

	// An unlogged table costs no write-ahead log and no space on a standby. PostgreSQL empties it after a crash, so it
	// also frees its space when the write-ahead log is what ran out. One short row takes a whole page, which keeps
	// dumps small.
	createFiller = `DROP TABLE IF EXISTS %[1]s;
		CREATE UNLOGGED TABLE %[1]s (filler CHAR(450)) WITH (fillfactor = 10, autovacuum_enabled = false);
		INSERT INTO %[1]s SELECT '' FROM generate_series(1, %[2]d / 8192);`
	// A dump holds a lock on each table, and commits must not wait for it.
	shortLockTimeout = "SET LOCAL lock_timeout = '1s';"

	makeRoomInPostgres = "give PostgreSQL more disk; or run `mayfly audit export` and `mayfly audit prune`, " +
		"and then `VACUUM FULL ledger` in the database"
)

// A tableReserve is two tables that only take up space. PostgreSQL tells no ordinary role how much of its disk is free,
// so the only sign is a write that fails. That drops a table, and the client's retry finds room. Which tables are
// there is also how replicas tell each other.
type tableReserve struct {
	db *postgres

	marginSpent, reserveSpent atomic.Bool
	failure                   atomic.Pointer[error] // why the last refill failed, unless that was for lack of space
	lastRefill                time.Time             // guarded by Store.writing
}

func (r *tableReserve) inUse() bool { return r.reserveSpent.Load() }

func (r *tableReserve) problem() error {
	if r.reserveSpent.Load() {
		return errDiskFull(makeRoomInPostgres)
	}
	if r.marginSpent.Load() {
		return ca.Errorf(ca.DiskFull, "the database's disk is nearly full, and agents will be refused when it is").
			WithHint(makeRoomInPostgres)
	}
	if failure := r.failure.Load(); failure != nil {
		return errNoReserve(*failure)
	}
	return nil
}

func (r *tableReserve) cover(ctx context.Context, transact func() error) error {
	err := transact()
	if hasCode(err, diskFullCode) {
		r.release(ctx)
	} else if err == nil && r.marginSpent.Load() && !r.reserveSpent.Load() {
		// Another replica may give up the reserve at any moment, and this one must not use it for agents.
		if held, err := holds(ctx, r.db, reserveTable); err == nil && !held {
			r.reserveSpent.Store(true)
		}
	}
	return err
}

// release drops the next table. It goes by what this replica knew, so replicas that fail together drop the same one.
func (r *tableReserve) release(ctx context.Context) {
	tables := marginTable
	if r.marginSpent.Swap(true) {
		tables += ", " + reserveTable
		r.reserveSpent.Store(true)
	}
	r.lastRefill = time.Now()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	// If this fails, so does the next commit, which tries again.
	_, _ = r.db.writer.Exec(ctx, shortLockTimeout+"DROP TABLE IF EXISTS "+tables)
}

func (r *tableReserve) maintain(ctx context.Context) {
	missing, err := missingTables(ctx, r.db)
	if err != nil {
		return // Upkeep reports a database that is away.
	}
	if len(missing) > 0 {
		if time.Since(r.lastRefill) < refillEvery {
			return
		}
		r.lastRefill = time.Now()
		missing, err = r.refill(ctx)
	}
	if err != nil && !hasCode(err, diskFullCode) {
		r.failure.Store(&err)
		return
	}
	r.failure.Store(nil)
	r.marginSpent.Store(len(missing) > 0)
	r.reserveSpent.Store(missing[reserveTable])
}

// refill fills all the tables that are missing or none, and returns those that are missing afterwards.
func (r *tableReserve) refill(ctx context.Context) (missing map[string]bool, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	err = runTransaction(ctx, r.db, func(t *tx) error {
		// With the head locked, no replica commits while a refill that does not fit has the disk full.
		if err := t.write(ctx, "SELECT FROM head FOR UPDATE"); err != nil {
			return err
		}
		if missing, err = missingTables(ctx, t.reader); err != nil || len(missing) == 0 {
			return err
		}
		script := shortLockTimeout
		for table := range missing {
			script += fmt.Sprintf(createFiller, table, reserveSize)
		}
		return t.inner.script(ctx, script+fmt.Sprintf(createFiller, probeTable, probeSize)+"DROP TABLE "+probeTable)
	})
	if err != nil {
		return missing, err
	}
	return map[string]bool{}, nil
}

func missingTables(ctx context.Context, db reader) (map[string]bool, error) {
	missing := map[string]bool{}
	for _, table := range []string{marginTable, reserveTable} {
		if held, err := holds(ctx, db, table); err != nil {
			return nil, err
		} else if !held {
			missing[table] = true
		}
	}
	return missing, nil
}

// holds reports whether a table is there, and was not emptied by a crash or a failover.
func holds(ctx context.Context, db reader, table string) (held bool, _ error) {
	err := queries{db}.one(ctx, "SELECT COALESCE(pg_relation_size(to_regclass($1)), 0) > 0", []any{table}, &held)
	return held, err
}
