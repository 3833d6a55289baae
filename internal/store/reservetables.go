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

	// The margin is released first. Agents are then still served, and `mayfly status` warns. The reserve is released
	// second.
	marginTable  = "disk_margin"
	reserveTable = "disk_reserve"
	// The probe is filled along with those two tables and then dropped, to show that they leave some space free.
	probeTable = "disk_probe"
	probeSize  = 8 * mebibyte

	// refillEvery is the least time between refills, because each refill that fails fills the disk for a moment.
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

// A tableReserve is two tables that do nothing but take up space. PostgreSQL does not tell an ordinary role how much of
// its disk is free, so the only sign of a full disk is a write that fails. After such a write one table is dropped, and
// the client's retry finds room. Other replicas learn the state from which of the tables exist.
type tableReserve struct {
	db *postgres

	marginReleased  atomic.Bool
	reserveReleased atomic.Bool
	failure         atomic.Pointer[error] // why the last refill failed, unless that was for lack of space
	lastRefill      time.Time             // guarded by Store.writing
}

func (r *tableReserve) inUse() bool { return r.reserveReleased.Load() }

func (r *tableReserve) problem() error {
	if r.reserveReleased.Load() {
		return errDiskFull(makeRoomInPostgres)
	}
	if r.marginReleased.Load() {
		return ca.Errorf(ca.DiskFull, "the database's disk is nearly full, and agents will be refused when it is").
			WithHint(makeRoomInPostgres)
	}
	if failure := r.failure.Load(); failure != nil {
		return errNoReserve(*failure)
	}
	return nil
}

func (r *tableReserve) wrapTransaction(ctx context.Context, transact func() error) error {
	err := transact()
	if hasCode(err, diskFullCode) {
		r.release(ctx)
	} else if err == nil && r.marginReleased.Load() && !r.reserveReleased.Load() {
		// Another replica may release the reserve at any moment, and this replica must not use that space for agents.
		if filled, err := isFilled(ctx, r.db, reserveTable); err == nil && !filled {
			r.reserveReleased.Store(true)
		}
	}
	return err
}

// release drops the next table. It chooses by this replica's last known state, so replicas that fail together all drop
// the same table.
func (r *tableReserve) release(ctx context.Context) {
	tables := marginTable
	if r.marginReleased.Swap(true) {
		tables += ", " + reserveTable
		r.reserveReleased.Store(true)
	}
	r.lastRefill = time.Now()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	// If the drop fails, the next commit fails too, and calls release again.
	_, _ = r.db.writer.Exec(ctx, shortLockTimeout+"DROP TABLE IF EXISTS "+tables)
}

func (r *tableReserve) maintain(ctx context.Context) {
	missing, err := missingTables(ctx, r.db)
	if err != nil {
		return // The engine's maintenance reports a database that cannot be reached.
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
	r.marginReleased.Store(len(missing) > 0)
	r.reserveReleased.Store(missing[reserveTable])
}

// refill fills either all the missing tables or none of them, and returns the tables that are still missing.
func (r *tableReserve) refill(ctx context.Context) (missing map[string]bool, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	err = runTransaction(ctx, r.db, func(t *tx) error {
		// A refill that does not fit fills the disk for a moment. Locking the head stops replicas from committing then.
		if err := t.write(ctx, "SELECT FROM head FOR UPDATE"); err != nil {
			return err
		}
		if missing, err = missingTables(ctx, t.reader); err != nil {
			return err
		}
		if len(missing) == 0 {
			return nil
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
		if filled, err := isFilled(ctx, db, table); err != nil {
			return nil, err
		} else if !filled {
			missing[table] = true
		}
	}
	return missing, nil
}

// isFilled reports whether a table exists, and has not been emptied by a crash or a failover.
func isFilled(ctx context.Context, db reader, table string) (filled bool, _ error) {
	err := queries{db}.one(ctx, "SELECT COALESCE(pg_relation_size(to_regclass($1)), 0) > 0", []any{table}, &filled)
	return filled, err
}
