package store

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// sessionSettings are set for the session, so no later change to the server's defaults reaches them. A commit must
	// be durable. A replica that freezes or vanishes must not keep its locks, and a live one must. Older versions of
	// PostgreSQL lack some of these settings, and the join leaves those out.
	sessionSettings = `SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES
		('synchronous_commit',
			CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END),
		('idle_in_transaction_session_timeout', '3s'),
		('idle_session_timeout', '0'),
		('tcp_keepalives_idle', '5'),
		('tcp_keepalives_interval', '2'),
		('tcp_keepalives_count', '5'),
		('tcp_user_timeout', '15s'),
		('jit', 'off')) AS wanted (name, value) USING (name)`
	// It waits a moment for the lock of a server that has just gone.
	lockAlone = `SET LOCAL lock_timeout = '1s';
		SELECT pg_advisory_lock(hashtext('mayfly alone'), hashtext(current_schema()))`

	forever = 100 * 365 * 24 * time.Hour
)

var (
	errNotAlone = errors.New("another Mayfly has it open, and a key folder serves only one; " +
		"stop that one or, for replicas, keep the keys in Vault")
	errPooled = errors.New("it is behind a pooler in transaction mode, which does not keep the prepared statements, " +
		"settings and locks of a connection; connect directly, or put the pooler in session mode")
)

func openPostgres(ctx context.Context, location string, alone bool) (backend, error) {
	cfg, err := parseURL(location)
	if err != nil {
		return nil, err
	}
	if err := checkSessionMode(ctx, cfg.ConnConfig); err != nil {
		return nil, err
	}
	p := &postgres{}
	p.space.db = p
	// The connections that are idle were probably lost too.
	w := &watchdog{config: cfg.ConnConfig.Copy(), onLost: func() { p.readers.Reset() }}
	cfg.ConnConfig.DialFunc = w.dial
	cfg.MaxConns = readers - 1 // The watchdog takes one connection.
	cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := setUpSession(ctx, conn)
		return err
	}
	if p.readers, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), cfg); err != nil {
		return nil, err
	}
	if p.writer, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), writerConfig(cfg, alone)); err != nil {
		return nil, err
	}
	if err := p.writer.Ping(ctx); errors.Is(err, errNotAlone) {
		return nil, errors.Join(errNotAlone, p.close())
	} else if err != nil {
		return nil, errors.Join(unreachable(cfg.ConnConfig, err), p.close())
	}
	return p, nil
}

func setUpSession(ctx context.Context, conn *pgx.Conn) (tag int32, _ error) {
	if _, err := conn.Exec(ctx, sessionSettings); err != nil {
		return 0, err
	}
	return tagBackend(ctx, conn)
}

// writerConfig is that of the one connection that commits. It is never recycled, as it may hold the one-server lock.
func writerConfig(readers *pgxpool.Config, alone bool) *pgxpool.Config {
	cfg := readers.Copy()
	cfg.MaxConns, cfg.MaxConnLifetime, cfg.MaxConnIdleTime = 1, forever, forever
	var lastTag atomic.Int32
	cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		tag, err := setUpSession(ctx, conn)
		if err != nil {
			return err
		}
		// PostgreSQL may not have heard that the previous connection is closed, and would keep its locks.
		if previous := lastTag.Load(); previous != 0 {
			if err := terminate(ctx, conn, previous); err != nil {
				return err
			}
		}
		lastTag.Store(tag)
		if !alone {
			return nil
		}
		const lockNotAvailable = "55P03"
		if _, err = conn.Exec(ctx, lockAlone); hasCode(err, lockNotAvailable) {
			return fmt.Errorf("%w (%w)", errNotAlone, err)
		}
		return err
	}
	return cfg
}

// checkSessionMode fails unless each connection has a backend to itself. A pooler in transaction mode either gives two
// idle connections the same backend, or gives one connection another backend each time.
func checkSessionMode(ctx context.Context, cfg *pgx.ConnConfig) error {
	var conns [2]*pgconn.PgConn
	for i := range conns {
		conn, err := pgconn.ConnectConfig(ctx, &cfg.Config)
		if err != nil {
			return unreachable(cfg, err)
		}
		defer conn.Close(ctx)
		conns[i] = conn
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var pids []string
	for _, conn := range []*pgconn.PgConn{conns[0], conns[0], conns[1]} {
		results, err := conn.Exec(ctx, "SELECT pg_backend_pid()").ReadAll()
		if err != nil {
			return unreachable(cfg, err)
		}
		pids = append(pids, string(results[0].Rows[0][0]))
	}
	if pids[0] != pids[1] || pids[0] == pids[2] {
		return errPooled
	}
	return nil
}

// hasCode reports whether err is PostgreSQL's, with this SQLSTATE.
func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == code
}
