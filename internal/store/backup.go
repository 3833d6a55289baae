package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A backup is an SQLite file, even if the store is on PostgreSQL. The backup keeps the store's schema version, so
// the release that wrote the store can still open the backup.

const (
	// restoredTable is an empty table in every backup. It stays in a restored store until `mayfly recover` has run, and
	// stops a server from starting on that store even if the keys were restored too.
	restoredTable       = "from_backup"
	createRestoredTable = "CREATE TABLE IF NOT EXISTS " + restoredTable + " (unused BIGINT)"

	// existingFile has the options that open an SQLite file without creating it.
	existingFile = "mode=rw&_pragma=busy_timeout(5000)"
)

var errNoDeployment = errors.New("it holds no deployment; check `store` in mayfly.yaml")

// Backup copies a snapshot of the store at location into a new file. It changes nothing in the store, and holds up no
// commit.
func Backup(ctx context.Context, location, file string) error {
	// SQLite would create the file readable by everyone.
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if IsPostgres(location) {
		err = copyPostgres(ctx, location, file)
	} else {
		err = copySQLite(ctx, location, file)
	}
	if err != nil {
		return fmt.Errorf("copy the database %s: %w", Name(location), err)
	}
	if err := withFile(ctx, file, func(t *tx) error { return t.write(ctx, createRestoredTable) }); err != nil {
		return err
	}
	return f.Sync()
}

// withFile runs a transaction on an SQLite file that no server uses, and does not migrate the file.
func withFile(ctx context.Context, file string, f func(*tx) error) error {
	db := &sqlite{}
	err := db.connect(ctx, file, existingFile)
	if err == nil {
		err = runTransaction(ctx, db, f)
	}
	return errors.Join(err, db.disconnect())
}

// copySQLite uses VACUUM INTO, which reads in one transaction. SQLite's backup API would start again whenever the
// server commits.
func copySQLite(ctx context.Context, path, file string) error {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return errNoDeployment
	}
	db, err := sql.Open("sqlite", fileURL(path, existingFile))
	if err != nil {
		return err
	}
	defer db.Close()
	var tables int
	if err := db.QueryRowContext(ctx, "SELECT COUNT(*) FROM sqlite_schema").Scan(&tables); err != nil {
		return err
	} else if tables == 0 {
		return errNoDeployment
	}
	_, err = db.ExecContext(ctx, "VACUUM INTO $1", file)
	return err
}

func copyPostgres(ctx context.Context, location, file string) error {
	cfg, err := parseURL(location)
	if err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, cfg.ConnConfig)
	if err != nil {
		return explainConnectError(cfg.ConnConfig, err)
	}
	defer conn.Close(ctx)
	const begin = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
		SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0`
	if _, err := conn.Exec(ctx, begin); err != nil {
		return err
	}
	const undefinedTable = "42P01"
	var version int
	if err := conn.QueryRow(ctx, schemaVersion).Scan(&version); hasCode(err, undefinedTable) {
		return errNoDeployment
	} else if err != nil {
		return err
	}
	return withFile(ctx, file, func(t *tx) error {
		if err := t.migrateTo(ctx, version); err != nil {
			return err
		}
		tables, err := t.tables(ctx)
		if err != nil {
			return err
		}
		for _, table := range tables {
			if err := t.loadTable(ctx, conn, table); err != nil {
				return fmt.Errorf("%s: %w", table, err)
			}
		}
		return nil
	})
}

// loadTable replaces the rows of an SQLite table with those of the same table in PostgreSQL.
func (t *tx) loadTable(ctx context.Context, from *pgx.Conn, table string) error {
	columns, err := t.columns(ctx, table)
	if err != nil {
		return err
	}
	if err := t.write(ctx, "DELETE FROM "+table); err != nil {
		return err
	}
	insert := "INSERT OR FAIL INTO " + table + " VALUES (?" + strings.Repeat(", ?", len(columns)-1) + ")"
	rows, _ := from.Query(ctx, "SELECT "+strings.Join(columns, ", ")+" FROM "+table)
	return scanAll(rows, func(row) error {
		values, err := rows.Values()
		if err != nil {
			return err
		}
		return t.write(ctx, insert, values...)
	})
}
