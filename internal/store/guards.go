package store

import (
	"context"
	"database/sql"
	"encoding/json"

	"github.com/mayfly-ca/mayfly/internal/engine"
)

const guardColumns = "id, destination, hosts, added_at, removed, token_hash, token_expires_at, caller_key, report"

func (q queries) Guards(ctx context.Context, destination string) ([]*engine.Guard, error) {
	if destination == "" {
		return q.guards(ctx, "NOT removed ORDER BY destination, hosts")
	}
	return q.guards(ctx, "NOT removed AND destination = $1 ORDER BY hosts", destination)
}

func (q queries) GuardByKey(ctx context.Context, fingerprint string) (*engine.Guard, error) {
	return first(q.guards(ctx, "caller_key = $1", fingerprint))
}

func (q queries) GuardByToken(ctx context.Context, hash string) (*engine.Guard, error) {
	return first(q.guards(ctx, "token_hash = $1", hash))
}

func (q queries) guards(ctx context.Context, where string, args ...any) (list []*engine.Guard, err error) {
	err = q.each(ctx, "SELECT "+guardColumns+" FROM guards WHERE "+where, args, func(rows row) error {
		var (
			g             engine.Guard
			hosts, report []byte
			key           sql.NullString
		)
		err := rows.Scan(&g.ID, &g.Destination, &hosts, timeColumn{&g.AddedAt}, &g.Removed,
			&g.TokenHash, timeColumn{&g.TokenExpiresAt}, &key, &report)
		if err != nil {
			return err
		}
		g.Key = key.String
		list = append(list, &g)
		if err := json.Unmarshal(hosts, &g.Hosts); err != nil {
			return err
		}
		return json.Unmarshal(report, &g.Report)
	})
	return list, err
}

func (t *tx) PutGuard(ctx context.Context, g *engine.Guard) error {
	const upsert = "INSERT INTO guards (" + guardColumns + `) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
		ON CONFLICT (id)
		DO UPDATE SET removed = excluded.removed, caller_key = excluded.caller_key, report = excluded.report`
	return t.write(ctx, upsert, g.ID, g.Destination, asJSON(g.Hosts), micros(g.AddedAt), g.Removed,
		g.TokenHash, micros(g.TokenExpiresAt), orNull(g.Key), asJSON(g.Report))
}

func (t *tx) PutCommand(ctx context.Context, c *engine.Command) error {
	const insert = `INSERT INTO commands (id, serial, destination, agent, session, keep_until)
		VALUES ($1, $2, $3, $4, $5, $6)`
	return t.write(ctx, insert, c.ID, c.Serial, c.Destination, c.Agent, c.Session, micros(c.Until))
}

func (t *tx) TakeCommand(ctx context.Context, destination string, id int64) (c *engine.Command, err error) {
	const take = "DELETE FROM commands WHERE id = $1 AND destination = $2 RETURNING serial, agent, session, keep_until"
	err = t.each(ctx, take, []any{id, destination}, func(rows row) error {
		c = &engine.Command{ID: id, Destination: destination}
		return rows.Scan(&c.Serial, &c.Agent, &c.Session, timeColumn{&c.Until})
	})
	return c, err
}
