package store

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/mayfly-ca/mayfly/internal/engine"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// postgresURL returns the location of an empty store, and whether this run of the tests is on PostgreSQL.
func postgresURL(t *testing.T) (url string, ok bool) {
	t.Helper()
	url = NewStore(t)
	return url, IsPostgres(url)
}

func connect(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn := Must(pgx.Connect(t.Context(), url))(t)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// askWriter returns the answer to a query on the connection that commits.
func askWriter(t *testing.T, s *Store, query string) (answer string) {
	t.Helper()
	Check(t, s.transact(t.Context(), func(tx *tx) error { return tx.one(t.Context(), query, nil, &answer) }))
	return answer
}

func commitNothing(ctx context.Context, s *Store) error {
	return s.Update(ctx, func(engine.Tx) error { return nil })
}

// awaitIdle waits until PostgreSQL reports that the backend with this process id has been idle for a time.
func awaitIdle(t *testing.T, url, pid string, idle time.Duration) {
	t.Helper()
	conn := connect(t, url)
	const query = `SELECT CAST(extract(epoch FROM clock_timestamp() - state_change) AS FLOAT8)
		FROM pg_stat_activity WHERE CAST(pid AS TEXT) = $1`
	Eventually(t, "the backend to be idle", func() error {
		var seconds float64
		Check(t, conn.QueryRow(t.Context(), query, pid).Scan(&seconds))
		if seconds < idle.Seconds() {
			return fmt.Errorf("it has been idle for %.2fs, want %s", seconds, idle)
		}
		return nil
	})
}

func TestTheExclusiveLockIsNeverReleased(t *testing.T) {
	t.Parallel()
	url, ok := postgresURL(t)
	if !ok {
		return
	}
	s := Must(OpenExclusive(t.Context(), url+"&pool_max_conn_lifetime=50ms&pool_max_conn_idle_time=50ms"))(t)
	defer s.Close()
	const backend = "SELECT CAST(pg_backend_pid() AS TEXT)"
	first := askWriter(t, s, backend)
	awaitIdle(t, url, first, 100*time.Millisecond)
	Equal(t, "the backend after its lifetime", askWriter(t, s, backend), first)

	Fails(t, s.transact(t.Context(), func(tx *tx) error { return tx.write(t.Context(), "UPDATE head SET id = 2") }))
	Equal(t, "the backend after a failed commit", askWriter(t, s, backend), first)

	// The lock's holder has been silent for a long time, but it is not in a transaction, so it is not disconnected.
	awaitIdle(t, url, first, abandonedAfter)
	_, err := OpenExclusive(t.Context(), url)
	Fails(t, err, "another Mayfly has it open")
	Equal(t, "the backend after a second server tried", askWriter(t, s, backend), first)
}

func TestCommitsStayDurableWhenTheDefaultChangesLater(t *testing.T) {
	t.Parallel()
	if _, ok := postgresURL(t); !ok {
		return
	}
	stores := StartStores(t, "")
	s := open(t, stores.URL(t))
	stores.SQL(t, "ALTER SYSTEM SET synchronous_commit = off")
	stores.SQL(t, "ALTER SYSTEM SET work_mem = '5MB'")
	stores.SQL(t, "SELECT pg_reload_conf()")
	Eventually(t, "PostgreSQL to reload its settings", func() error {
		if got := askWriter(t, s, "SHOW work_mem"); got != "5MB" {
			return fmt.Errorf("work_mem is %s", got)
		}
		return nil
	})
	Equal(t, "synchronous_commit", askWriter(t, s, "SHOW synchronous_commit"), "on")
}

func TestOnlyASilentMayflyIsDisconnected(t *testing.T) {
	t.Parallel()
	for name, holdLock := range map[string]func(t *testing.T, url string, locked func()) error{
		"a replica whose query is slow": func(t *testing.T, url string, locked func()) error {
			t.Helper()
			return open(t, url).transact(t.Context(), func(tx *tx) error {
				Must(tx.count(t.Context(), "UPDATE head SET id = 1"))(t)
				locked()
				return tx.write(t.Context(), "SELECT pg_sleep(4.5)")
			})
		},
		"an administrator with the same role": func(t *testing.T, url string, locked func()) error {
			t.Helper()
			conn := connect(t, url)
			Must(conn.Exec(t.Context(), "BEGIN; UPDATE head SET id = 1"))(t)
			locked()
			time.Sleep(4500 * time.Millisecond) // The silence is what is tested: it must outlast abandonedAfter.
			_, err := conn.Exec(t.Context(), "COMMIT")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, ok := postgresURL(t)
			if !ok {
				return
			}
			waiter, waited := open(t, url), make(chan error, 1)
			Check(t, holdLock(t, url, func() {
				go func() { waited <- commitNothing(t.Context(), waiter) }()
			}))
			Check(t, <-waited)
		})
	}
}

func TestATransactionPoolerIsNamed(t *testing.T) {
	t.Parallel()
	url, ok := postgresURL(t)
	if !ok {
		return
	}
	backend := connect(t, url)
	pooler := startPooler(t, backend.PgConn())
	url = strings.Replace(url, backend.PgConn().Conn().RemoteAddr().String(), pooler, 1)
	_, err := Open(t.Context(), url+"&sslmode=disable")
	Fails(t, err, "pooler in transaction mode", "session mode")
}

// startPooler stands in for a pooler in transaction mode: all of its clients take turns on one backend.
func startPooler(t *testing.T, backend *pgconn.PgConn) (address string) {
	t.Helper()
	listener := Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	var turn sync.Mutex
	forward := func(client *pgproto3.Backend, query *pgproto3.Query) {
		turn.Lock()
		defer turn.Unlock()
		backend.Frontend().Send(query)
		_ = backend.Frontend().Flush()
		for ready := false; !ready; {
			answer, err := backend.Frontend().Receive()
			if err != nil {
				return
			}
			client.Send(answer)
			_, ready = answer.(*pgproto3.ReadyForQuery)
		}
	}
	serve := func(conn net.Conn) {
		defer conn.Close()
		client := pgproto3.NewBackend(conn, conn)
		_, _ = client.ReceiveStartupMessage()
		client.Send(&pgproto3.AuthenticationOk{})
		client.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
		for client.Flush() == nil {
			message, _ := client.Receive()
			query, ok := message.(*pgproto3.Query)
			if !ok {
				return
			}
			forward(client, query)
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()
	return listener.Addr().String()
}
