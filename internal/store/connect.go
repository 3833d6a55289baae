package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// sessionSettings are set for each session, so that no later change to PostgreSQL's defaults affects them. They
	// make commits durable. They also make a replica that freezes or vanishes lose its locks, while a live replica
	// keeps them. Older versions of PostgreSQL lack some of these settings, and the join leaves those out.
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
	// takeExclusiveLock waits one second, in case the lock belongs to a server that has only just stopped.
	takeExclusiveLock = `SET LOCAL lock_timeout = '1s';
		SELECT pg_advisory_lock(hashtext('mayfly alone'), hashtext(current_schema()))`

	forever = 100 * 365 * 24 * time.Hour
)

var (
	errSecondServer = errors.New("another Mayfly has it open, and a key folder serves only one; " +
		"stop that one or, for replicas, keep the keys in Vault")
	errPooled = errors.New("it is behind a pooler in transaction mode, which does not keep the prepared statements, " +
		"settings and locks of a connection; connect directly, or put the pooler in session mode")
)

func openPostgres(ctx context.Context, location string, exclusive bool) (backend, error) {
	cfg, err := parseURL(location)
	if err != nil {
		return nil, err
	}
	if err := checkSessionMode(ctx, cfg.ConnConfig); err != nil {
		return nil, err
	}
	p := &postgres{}
	p.space.db = p
	// When one connection is lost, the idle connections have probably been lost too.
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
	if p.writer, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), writerConfig(cfg, exclusive)); err != nil {
		return nil, err
	}
	if err := p.writer.Ping(ctx); errors.Is(err, errSecondServer) {
		return nil, errors.Join(errSecondServer, p.close())
	} else if err != nil {
		return nil, errors.Join(explainConnectError(cfg.ConnConfig, err), p.close())
	}
	return p, nil
}

// setUpSession prepares a new connection, and returns the tag by which the watchdog finds its backend.
func setUpSession(ctx context.Context, conn *pgx.Conn) (tag int32, _ error) {
	if _, err := conn.Exec(ctx, sessionSettings); err != nil {
		return 0, err
	}
	return tagBackend(ctx, conn)
}

// writerConfig returns the configuration of the one connection that commits. The pool never recycles this connection,
// because it may hold the exclusive lock.
func writerConfig(readers *pgxpool.Config, exclusive bool) *pgxpool.Config {
	cfg := readers.Copy()
	cfg.MaxConns = 1
	cfg.MaxConnLifetime = forever
	cfg.MaxConnIdleTime = forever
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
		if !exclusive {
			return nil
		}
		const lockNotAvailable = "55P03"
		if _, err = conn.Exec(ctx, takeExclusiveLock); hasCode(err, lockNotAvailable) {
			return fmt.Errorf("%w (%w)", errSecondServer, err)
		}
		return err
	}
	return cfg
}

// checkSessionMode fails unless each connection has a backend process to itself. A pooler in transaction mode either
// gives two idle connections the same backend, or gives one connection a different backend each time.
func checkSessionMode(ctx context.Context, cfg *pgx.ConnConfig) error {
	var conns [2]*pgconn.PgConn
	for i := range conns {
		conn, err := pgconn.ConnectConfig(ctx, &cfg.Config)
		if err != nil {
			return explainConnectError(cfg, err)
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
			return explainConnectError(cfg, err)
		}
		pids = append(pids, string(results[0].Rows[0][0]))
	}
	backendChanged := pids[0] != pids[1]
	backendShared := pids[0] == pids[2]
	if backendChanged || backendShared {
		return errPooled
	}
	return nil
}

// explainConnectError turns a failure to connect into one line with a remedy. pgx lists every attempt on a line of its
// own, and silently skips a passfile that it cannot use.
func explainConnectError(c *pgx.ConnConfig, err error) error {
	const invalidPassword = "28P01"
	switch {
	case !hasCode(err, invalidPassword):
		oneLine := strings.Join(strings.Fields(err.Error()), " ")
		return fmt.Errorf("%s; check `store` in mayfly.yaml, "+
			"and that the database exists and takes this user, over TLS unless it is local", oneLine)
	case c.Password == "":
		host := c.Host
		if strings.HasPrefix(host, "/") {
			host = "localhost" // A passfile uses this name for a Unix socket.
		}
		return fmt.Errorf("PostgreSQL wants a password, and there is none; set PGPASSWORD, "+
			"or give the URL a ?passfile= that this user can read, with the line %s:%d:%s:%s:PASSWORD",
			host, c.Port, c.Database, c.User)
	default:
		return fmt.Errorf("PostgreSQL refused the password of %s; "+
			"correct it in the first of these that has a password: the URL, PGPASSWORD, the passfile", c.User)
	}
}

// hasCode reports whether err is an error from PostgreSQL with this SQLSTATE.
func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == code
}
