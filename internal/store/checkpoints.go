package store

import (
	"context"
	"crypto"
	"crypto/x509"

	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

func (q queries) Checkpoints(ctx context.Context, after, through int64) ([]ledger.Signed, error) {
	return q.checkpoints(ctx, "WHERE size > $1 AND size <= $2 ORDER BY size", after, through)
}

func (q queries) LastCheckpoint(ctx context.Context) (*ledger.Signed, error) {
	return firstValue(q.checkpoints(ctx, "ORDER BY size DESC LIMIT 1"))
}

func (q queries) checkpoints(ctx context.Context, clause string, args ...any) (list []ledger.Signed, err error) {
	err = q.each(ctx, "SELECT size, note FROM checkpoints "+clause, args, func(rows row) error {
		list = append(list, ledger.Signed{})
		return rows.Scan(&list[len(list)-1].Size, &list[len(list)-1].Note)
	})
	return list, err
}

func (t *tx) PutCheckpoint(ctx context.Context, c ledger.Signed) error {
	return t.write(ctx, "INSERT INTO checkpoints (size, note) VALUES ($1, $2) ON CONFLICT DO NOTHING", c.Size, c.Note)
}

// CheckpointKey reads the current key and the retired keys in one query, so that it never sees half of a replacement.
// The table "seal" holds the current key.
func (q queries) CheckpointKey(ctx context.Context) (*engine.CheckpointKey, error) {
	const query = `SELECT key_name, key_version, seal.public_key, secret,
			COALESCE(retired.name, ''), retired.public_key, COALESCE(retired.last_size, 0)
		FROM seal LEFT JOIN retired_ledger_keys AS retired ON TRUE ORDER BY retired.last_size`
	var stored *engine.CheckpointKey
	err := q.each(ctx, query, nil, func(rows row) error {
		var (
			retired         engine.RetiredLedgerKey
			der, retiredDER []byte
		)
		if stored == nil {
			stored = &engine.CheckpointKey{}
		}
		key := &stored.Key
		err := rows.Scan(&key.Name, &key.Version, &der, &stored.Secret, &retired.Name, &retiredDER, &retired.LastSize)
		if err != nil {
			return err
		}
		if key.Public, err = x509.ParsePKIXPublicKey(der); err != nil {
			return err
		}
		if retired.Name == "" {
			return nil // The outer join found no retired key.
		}
		retired.Public, err = x509.ParsePKIXPublicKey(retiredDER)
		stored.Retired = append(stored.Retired, retired)
		return err
	})
	if err != nil {
		return nil, err
	}
	return stored, nil
}

// PutCheckpointKey never changes a secret that is already stored, and never deletes a retired key.
func (t *tx) PutCheckpointKey(ctx context.Context, s *engine.CheckpointKey) error {
	for _, retired := range s.Retired {
		der, err := t.marshalKey(retired.Public)
		if err != nil {
			return err
		}
		const insert = `INSERT INTO retired_ledger_keys (name, public_key, last_size) VALUES ($1, $2, $3)
			ON CONFLICT DO NOTHING`
		if err := t.write(ctx, insert, retired.Name, der, retired.LastSize); err != nil {
			return err
		}
	}
	der, err := t.marshalKey(s.Key.Public)
	if err != nil {
		return err
	}
	const upsert = `INSERT INTO seal (id, key_name, key_version, public_key, secret) VALUES (1, $1, $2, $3, $4)
		ON CONFLICT (id) DO UPDATE
		SET key_name = excluded.key_name, key_version = excluded.key_version, public_key = excluded.public_key`
	return t.write(ctx, upsert, s.Key.Name, s.Key.Version, der, s.Secret)
}

// marshalKey fails the transaction if it cannot encode the key.
func (t *tx) marshalKey(key crypto.PublicKey) ([]byte, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return nil, t.fail(err)
	}
	return der, nil
}
