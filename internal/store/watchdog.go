package store

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// stalledAfter is how long a connection waits for its next byte before the watchdog looks for the cause.
	stalledAfter = 2 * time.Second
	recheckEvery = 250 * time.Millisecond
	// abandonedAfter is how long a server may be silent in a transaction before another server disconnects it.
	abandonedAfter = 3 * time.Second

	// Each of a server's connections holds an advisory lock with a random tag. The lock distinguishes the connection
	// from those of an administrator or a restore, which may have the same role and are never disconnected. The tag
	// identifies the connection's backend process. A process id would not do, because a pooler later gives that backend
	// to another client.
	takeTag = `SELECT pg_advisory_lock_shared(hashtext('mayfly server'), $1)`
	tagged  = `FROM pg_stat_activity JOIN pg_locks USING (pid)
		WHERE locktype = 'advisory' AND classid = CAST(hashtext('mayfly server') AS oid)`
	// A backend that has waited for its client for $1 seconds is silent. COPY reports no progress, so it never counts.
	isSilent = `COALESCE(wait_event IN ('ClientRead', 'ClientWrite') AND query NOT ILIKE 'copy %'
		AND state_change < clock_timestamp() - make_interval(secs => $1), FALSE)`
)

// A watchdog ends two kinds of wait that neither PostgreSQL's nor TCP's timeouts end:
//
//   - The connection is lost, and neither end was told. Each end then waits for the other.
//   - The query needs a lock, and the holder died after PostgreSQL had read a part of its commit. That backend counts
//     as active, so idle_in_transaction_session_timeout does not apply.
//
// A timeout could not tell these from a slow query, so the watchdog asks PostgreSQL on a new connection. It needs no
// privilege, because a role may see and end its own backends. Ending a backend is always safe: its transaction has
// either committed or will roll back.
type watchdog struct {
	config *pgx.ConnConfig // for the watchdog's own connections, which nothing watches
	onLost func()
	asking sync.Mutex // held while the watchdog has a connection, so that it never has two
}

// A watchedConn calls the watchdog when a read stalls.
type watchedConn struct {
	net.Conn

	watchdog *watchdog
	tag      atomic.Int32 // 0 until the connection is set up
	reads    atomic.Int64 // how many reads have returned
}

func (w *watchdog) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := w.config.DialFunc(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &watchedConn{Conn: conn, watchdog: w}, nil
}

// tagBackend gives a new tag to the backend of a connection that [watchdog.dial] made.
func tagBackend(ctx context.Context, conn *pgx.Conn) (tag int32, _ error) {
	socket := conn.PgConn().Conn()
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn()
	}
	watched, ok := socket.(*watchedConn)
	if !ok {
		return 0, fmt.Errorf("cannot watch a connection of type %T", socket)
	}
	tag = 1 + rand.Int32N(math.MaxInt32) //nolint:gosec // The tag is not a secret.
	if _, err := conn.Exec(ctx, takeTag, tag); err != nil {
		return 0, err
	}
	watched.tag.Store(tag)
	return tag, nil
}

// terminate ends the backend that has the tag, if there is such a backend, and so frees its locks.
func terminate(ctx context.Context, conn *pgx.Conn, tag int32) error {
	_, err := conn.Exec(ctx, "SELECT pg_terminate_backend(pid) "+tagged+" AND CAST(objid AS BIGINT) = $1", tag)
	return err
}

func (c *watchedConn) Read(p []byte) (int, error) {
	reads := c.reads.Load()
	timer := time.AfterFunc(stalledAfter, func() {
		c.watch(func() bool { return c.reads.Load() == reads })
	})
	n, err := c.Conn.Read(p)
	c.reads.Add(1)
	timer.Stop()
	return n, err
}

// watch runs for as long as one read is stalled.
func (c *watchedConn) watch(stalled func() bool) {
	if c.tag.Load() == 0 {
		// A connection without a tag is in its handshake, or carries a request to cancel. Both take up a place in the
		// pool, and neither may take long.
		time.Sleep(c.watchdog.config.ConnectTimeout - stalledAfter)
		if stalled() {
			_ = c.Close()
		}
		return
	}
	for stalled() {
		// If PostgreSQL cannot be asked, nothing is known, and the query's own time limit applies.
		_ = c.watchdog.examine(c, stalled)
		time.Sleep(recheckEvery)
	}
}

// examine asks PostgreSQL why a connection gets no answer. If the connection is lost, examine closes it. If the query
// waits for a lock, examine ends the backends of servers that have gone silent in a transaction.
func (w *watchdog) examine(c *watchedConn, stalled func() bool) error {
	w.asking.Lock()
	defer w.asking.Unlock()
	if !stalled() {
		return nil
	}
	conn, err := pgx.ConnectConfig(context.Background(), w.config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), w.config.ConnectTimeout)
	defer cancel()
	defer conn.Close(ctx)

	const state = "SELECT " + isSilent + ", COALESCE(wait_event_type = 'Lock', FALSE) " +
		tagged + " AND CAST(objid AS BIGINT) = $2"
	var silent, blocked bool
	err = conn.QueryRow(ctx, state, stalledAfter.Seconds(), c.tag.Load()).Scan(&silent, &blocked)
	gone := errors.Is(err, pgx.ErrNoRows)
	if (silent || gone) && stalled() {
		w.onLost()
		closeErr := c.Close()
		terminateErr := terminate(ctx, conn, c.tag.Load())
		return errors.Join(closeErr, terminateErr)
	}
	if blocked {
		// End every silent backend, because the one that holds up the queue may not be directly ahead of this query.
		const evict = "SELECT pg_terminate_backend(pid) " + tagged +
			" AND datname = current_database() AND xact_start IS NOT NULL AND " + isSilent
		_, err = conn.Exec(ctx, evict, abandonedAfter.Seconds())
	}
	return err
}
