package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	connectTimeout = 2 * time.Second
	// answerTimeout limits the wait for a PostgreSQL server that has gone silent, and for the lock on the head.
	answerTimeout = 30 * time.Second
)

// A postgres is the PostgreSQL [backend]. It has a pool of connections that read, and a separate connection that
// writes, so that busy readers cannot hold up a commit.
type postgres struct {
	readers, writer *pgxpool.Pool
	space           tableReserve
}

func (p *postgres) reserve() reserve { return &p.space }

func (*postgres) pick(text dialectSQL) string { return text.postgres }

func (p *postgres) close() error {
	p.readers.Close()
	p.writer.Close()
	return nil
}

func (p *postgres) each(ctx context.Context, query string, args []any, scan func(row) error) error {
	wait, cancel := context.WithTimeout(ctx, connectTimeout+time.Second)
	defer cancel()
	conn, err := p.readers.Acquire(wait)
	if err != nil {
		return err
	}
	defer conn.Release()
	// The query ignores the caller's cancellation, because pgx closes a connection whose query is cancelled.
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	rows, _ := conn.Query(ctx, query, storable(args)...)
	err = scanAll(rows, scan)
	if conn.Conn().IsClosed() {
		p.readers.Reset() // The server has gone, so the pool's other connections are dead too.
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

// A pipeline is a [transaction] on PostgreSQL. It queues its writes and sends them with the next statement that needs
// an answer, so a commit of any number of ordinary requests takes two round trips.
type pipeline struct {
	conn    *pgxpool.Conn
	waiting pgx.Batch
}

// begin uses READ COMMITTED, so that a transaction which gets the lock on the head sees every earlier commit.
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
	defer t.conn.Release() // Release closes a connection that is still in a transaction.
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
	// A rollback after a failed commit keeps the connection open, and the connection may hold the exclusive lock.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	if t.conn.Conn().PgConn().TxStatus() != 'I' {
		_, _ = t.conn.Exec(ctx, "ROLLBACK")
	}
	return err
}
