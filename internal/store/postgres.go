package store

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	connectTimeout = 2 * time.Second
	// answerTimeout bounds the wait for a server that has gone silent, or for the head's lock.
	answerTimeout = 30 * time.Second
)

// A postgres has a pool that reads, and a connection that writes, which no reader can take from it.
type postgres struct {
	readers, writer *pgxpool.Pool
	space           tableReserve
}

func (p *postgres) reserve() reserve { return &p.space }

func (*postgres) pick(text dialectSQL) string { return text.postgres }

// unreachable words a failure to connect. pgx lists every try, and skips a passfile that it cannot use without a word.
func unreachable(c *pgx.ConnConfig, err error) error {
	const invalidPassword = "28P01"
	switch {
	case !hasCode(err, invalidPassword):
		return fmt.Errorf("%s; check `store` in mayfly.yaml, and that the database exists and takes this user, over TLS unless it is local", strings.Join(strings.Fields(err.Error()), " "))
	case c.Password == "":
		host := c.Host
		if strings.HasPrefix(host, "/") {
			host = "localhost" // It is how a passfile names a socket.
		}
		return fmt.Errorf("PostgreSQL wants a password, and there is none; set PGPASSWORD, or give the URL a ?passfile= that this user can read, with the line %s:%d:%s:%s:PASSWORD", host, c.Port, c.Database, c.User)
	default:
		return fmt.Errorf("PostgreSQL refused the password of %s; mend it in the first of these that has one: the URL, PGPASSWORD, the passfile", c.User)
	}
}

func (p *postgres) close() error {
	p.readers.Close()
	p.writer.Close()
	return nil
}

func (p *postgres) each(ctx context.Context, query string, args []any, scan func(row) error) error {
	// Not the caller's ctx: ending a query early costs the connection.
	wait, cancel := context.WithTimeout(ctx, connectTimeout+time.Second)
	defer cancel()
	conn, err := p.readers.Acquire(wait)
	if err != nil {
		return err
	}
	defer conn.Release()
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	rows, _ := conn.Query(ctx, query, storable(args)...)
	err = scanAll(rows, scan)
	if conn.Conn().IsClosed() {
		p.readers.Reset() // The server has gone, so the others are dead too.
	}
	return err
}

func scanAll(rows pgx.Rows, scan func(row) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// A pipeline sends its writes along with the next question, so a commit of any
// number of plain requests takes two round trips.
type pipeline struct {
	conn    *pgxpool.Conn
	waiting pgx.Batch
}

// begin reads what is committed, so that whoever gets the head's lock sees all that came before.
func (p *postgres) begin(ctx context.Context) (transaction, error) {
	conn, err := p.writer.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	t := &pipeline{conn: conn}
	return t, t.write(ctx, "BEGIN ISOLATION LEVEL READ COMMITTED", nil)
}

func (*pipeline) pick(text dialectSQL) string { return text.postgres }

func (t *pipeline) queue(query string, args []any) *pgx.QueuedQuery {
	return t.waiting.Queue(query, storable(args)...)
}

func (t *pipeline) send(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	batch := t.waiting
	t.waiting = pgx.Batch{}
	return t.conn.SendBatch(ctx, &batch).Close()
}

func (t *pipeline) write(_ context.Context, query string, args []any) error {
	t.queue(query, args)
	return nil
}

func (t *pipeline) count(ctx context.Context, query string, args []any) (changed int64, err error) {
	t.queue(query, args).Exec(func(tag pgconn.CommandTag) error {
		changed = tag.RowsAffected()
		return nil
	})
	err = t.send(ctx)
	return changed, err
}

func (t *pipeline) each(ctx context.Context, query string, args []any, scan func(row) error) error {
	t.queue(query, args).Query(func(rows pgx.Rows) error { return scanAll(rows, scan) })
	return t.send(ctx)
}

func (t *pipeline) script(ctx context.Context, text string) error {
	if err := t.send(ctx); err != nil {
		return err
	}
	_, err := t.conn.Exec(ctx, text)
	return err
}

func (t *pipeline) end(ctx context.Context, commit bool) (err error) {
	defer t.conn.Release() // Which closes a connection that is still in a transaction.
	if commit {
		t.queue("COMMIT", nil).Exec(func(tag pgconn.CommandTag) error {
			if tag.String() != "COMMIT" {
				return pgx.ErrTxCommitRollback
			}
			return nil
		})
		if err = t.send(ctx); err == nil {
			return nil
		}
	}
	// Rolling back after a failed commit keeps the connection, and with it the one-server lock.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	if t.conn.Conn().PgConn().TxStatus() != 'I' {
		_, _ = t.conn.Exec(ctx, "ROLLBACK")
	}
	return err
}
