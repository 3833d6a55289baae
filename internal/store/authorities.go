package store

import (
	"context"
	"crypto/x509"
	"time"

	"github.com/mayfly-ca/mayfly/ca/rotation"
)

func (q queries) Authorities(ctx context.Context) ([]*rotation.Authority, error) {
	return q.authorities(ctx, "NOT removed")
}

func (q queries) AuthorityETags(ctx context.Context) (map[string]string, error) {
	stamps := map[string]string{}
	return stamps, q.each(ctx, "SELECT id, stamp FROM authorities WHERE NOT removed", nil, func(rows row) error {
		var id, stamp string
		err := rows.Scan(&id, &stamp)
		stamps[id] = stamp
		return err
	})
}

func (q queries) Authority(ctx context.Context, id string) (*rotation.Authority, error) {
	return first(q.authorities(ctx, "id = $1", id))
}

func (q queries) authorities(ctx context.Context, where string, args ...any) (list []*rotation.Authority, err error) {
	query := `SELECT id, purpose, destination, kind, removed, driven, stamp,
		number, state, since, created_at, key_name, key_version, public_key, certificate, known_at, last_expiry
		FROM authorities JOIN generations ON authority = id WHERE ` + where + ` ORDER BY id, number`
	err = q.each(ctx, query, args, func(rows row) error {
		var (
			a   rotation.Authority
			g   rotation.Generation
			der []byte
		)
		err := rows.Scan(&a.ID, &a.Purpose, &a.Destination, &a.Kind, &a.Removed, &a.Automatic, &a.ETag,
			&g.Number, &g.State, instant{&g.Since}, instant{&g.CreatedAt}, &g.Key.Name, &g.Key.Version, &der, &g.Certificate, instant{&g.KnownAt}, instant{&g.LastExpiry})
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
	err := t.write(ctx, `INSERT INTO authorities (id, purpose, destination, kind, removed, driven, stamp) VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (id) DO UPDATE SET removed = excluded.removed, driven = excluded.driven, stamp = excluded.stamp`,
		a.ID, string(a.Purpose), a.Destination, string(a.Kind), a.Removed, a.Automatic, a.ETag)
	if err != nil {
		return err
	}
	// The active generation goes last, so that there never are two.
	for _, active := range []bool{false, true} {
		for _, g := range a.Generations {
			if (g.State == rotation.Active) != active {
				continue
			}
			der, err := x509.MarshalPKIXPublicKey(g.Key.Public)
			if err != nil {
				t.failure = err
				return err
			}
			err = t.write(ctx, `INSERT INTO generations (authority, number, state, since, created_at, key_name, key_version, public_key, certificate, known_at)
				VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT (authority, number) DO UPDATE SET state = excluded.state, since = excluded.since, known_at = excluded.known_at`,
				a.ID, g.Number, string(g.State), micros(g.Since), micros(g.CreatedAt), g.Key.Name, g.Key.Version, der, g.Certificate, micros(g.KnownAt))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *tx) RaiseLastExpiry(ctx context.Context, authority string, generation int, until time.Time) error {
	return t.write(ctx, "UPDATE generations SET last_expiry = $1 WHERE authority = $2 AND number = $3 AND last_expiry < $4", micros(until), authority, generation, micros(until))
}

func (t *tx) LastExpiry(ctx context.Context, destination string) (last time.Time, err error) {
	err = t.one(ctx, "SELECT MAX(last_expiry) FROM authorities JOIN generations ON authority = id WHERE purpose = $1 AND destination = $2 AND NOT removed",
		[]any{string(rotation.ForClients), destination}, instant{&last})
	return last, err
}
