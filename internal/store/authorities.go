package store

import (
	"context"
	"crypto/x509"
	"database/sql"

	"github.com/mayfly-ca/mayfly/ca"
)

func (q queries) Authorities(ctx context.Context) ([]*ca.Authority, error) {
	return q.authorities(ctx, "NOT removed")
}

func (q queries) Authority(ctx context.Context, id string) (*ca.Authority, error) {
	return first(q.authorities(ctx, "id = ?", id))
}

func (q queries) authorities(ctx context.Context, where string, args ...any) (list []*ca.Authority, err error) {
	query := `SELECT id, purpose, destination, kind, removed, number, state, since, created_at, key_name, key_version, public_key, certificate
		FROM authorities JOIN generations ON authority = id WHERE ` + where + ` ORDER BY id, number`
	err = q.each(ctx, query, args, func(rows *sql.Rows) error {
		var (
			a   ca.Authority
			g   ca.Generation
			der []byte
		)
		err := rows.Scan(&a.ID, &a.Purpose, &a.Destination, &a.Kind, &a.Removed,
			&g.Number, &g.State, instant{&g.Since}, instant{&g.CreatedAt}, &g.Key.Name, &g.Key.Version, &der, &g.Certificate)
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

func (t *tx) PutAuthority(ctx context.Context, a *ca.Authority) error {
	_, err := t.exec(ctx, `INSERT INTO authorities (id, purpose, destination, kind, removed) VALUES (?, ?, ?, ?, ?)
		ON CONFLICT (id) DO UPDATE SET removed = excluded.removed`, a.ID, string(a.Purpose), a.Destination, string(a.Kind), a.Removed)
	if err != nil {
		return err
	}
	// The active generation goes last, so that there never are two.
	for _, active := range []bool{false, true} {
		for _, g := range a.Generations {
			if (g.State == ca.Active) != active {
				continue
			}
			der, err := x509.MarshalPKIXPublicKey(g.Key.Public)
			if err != nil {
				t.failure = err
				return err
			}
			_, err = t.exec(ctx, `INSERT INTO generations (authority, number, state, since, created_at, key_name, key_version, public_key, certificate)
				VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (authority, number) DO UPDATE SET state = excluded.state, since = excluded.since`,
				a.ID, g.Number, string(g.State), micros(g.Since), micros(g.CreatedAt), g.Key.Name, g.Key.Version, der, g.Certificate)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func first[T any](list []*T, err error) (*T, error) {
	if err != nil || len(list) == 0 {
		return nil, err
	}
	return list[0], nil
}
