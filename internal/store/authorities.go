package store

import (
	"context"
	"crypto/x509"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca/rotation"
)

func (q queries) Authorities(ctx context.Context) ([]*rotation.Authority, error) {
	return q.authorities(ctx, "NOT removed")
}

func (q queries) AuthorityETags(ctx context.Context) (map[string]string, error) {
	etags := map[string]string{}
	err := q.each(ctx, "SELECT id, stamp FROM authorities WHERE NOT removed", nil, func(rows row) error {
		var id, etag string
		err := rows.Scan(&id, &etag)
		etags[id] = etag
		return err
	})
	return etags, err
}

func (q queries) Authority(ctx context.Context, id string) (*rotation.Authority, error) {
	return first(q.authorities(ctx, "id = $1", id))
}

// authorities returns the authorities that meet a condition, each with its generations in order.
func (q queries) authorities(ctx context.Context, where string, args ...any) ([]*rotation.Authority, error) {
	var list []*rotation.Authority
	query := `SELECT id, purpose, destination, kind, removed, driven, stamp,
		number, state, since, created_at, key_name, key_version, public_key, certificate, known_at, last_expiry
		FROM authorities JOIN generations ON authority = id WHERE ` + where + ` ORDER BY id, number`
	err := q.each(ctx, query, args, func(rows row) error {
		var (
			a   rotation.Authority
			g   rotation.Generation
			der []byte
		)
		err := rows.Scan(&a.ID, &a.Purpose, &a.Destination, &a.Kind, &a.Removed, &a.Automatic, &a.ETag,
			&g.Number, &g.State, timeColumn{&g.Since}, timeColumn{&g.CreatedAt}, &g.Key.Name, &g.Key.Version,
			&der, &g.Certificate, timeColumn{&g.KnownAt}, timeColumn{&g.LastExpiry})
		if err != nil {
			return err
		}
		if len(list) == 0 || list[len(list)-1].ID != a.ID {
			list = append(list, &a)
		}
		g.Key.Public, err = x509.ParsePKIXPublicKey(der)
		last := list[len(list)-1]
		last.Generations = append(last.Generations, g)
		return err
	})
	return list, err
}

func (t *tx) PutAuthority(ctx context.Context, a *rotation.Authority) error {
	const upsert = `INSERT INTO authorities (id, purpose, destination, kind, removed, driven, stamp)
		VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (id) DO UPDATE SET removed = excluded.removed, driven = excluded.driven, stamp = excluded.stamp`
	err := t.write(ctx, upsert, a.ID, string(a.Purpose), a.Destination, string(a.Kind), a.Removed, a.Automatic, a.ETag)
	if err != nil {
		return err
	}
	// The active generation is written last, because a unique index never allows two active generations at once.
	var inactive, active []rotation.Generation
	for _, g := range a.Generations {
		if g.State == rotation.Active {
			active = append(active, g)
		} else {
			inactive = append(inactive, g)
		}
	}
	for _, g := range slices.Concat(inactive, active) {
		if err := t.putGeneration(ctx, a.ID, g); err != nil {
			return err
		}
	}
	return nil
}

func (t *tx) putGeneration(ctx context.Context, authority string, g rotation.Generation) error {
	der, err := t.marshalKey(g.Key.Public)
	if err != nil {
		return err
	}
	const upsert = `INSERT INTO generations
			(authority, number, state, since, created_at, key_name, key_version, public_key, certificate, known_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
		ON CONFLICT (authority, number)
		DO UPDATE SET state = excluded.state, since = excluded.since, known_at = excluded.known_at`
	return t.write(ctx, upsert, authority, g.Number, string(g.State), micros(g.Since), micros(g.CreatedAt),
		g.Key.Name, g.Key.Version, der, g.Certificate, micros(g.KnownAt))
}

func (t *tx) RaiseLastExpiry(ctx context.Context, authority string, generation int, until time.Time) error {
	const update = "UPDATE generations SET last_expiry = $1 WHERE authority = $2 AND number = $3 AND last_expiry < $1"
	return t.write(ctx, update, micros(until), authority, generation)
}

func (t *tx) LastExpiry(ctx context.Context, destination string) (last time.Time, err error) {
	const query = `SELECT MAX(last_expiry) FROM authorities JOIN generations ON authority = id
		WHERE purpose = $1 AND destination = $2 AND NOT removed`
	err = t.one(ctx, query, []any{string(rotation.ForClients), destination}, timeColumn{&last})
	return last, err
}
