package store

import (
	"context"
	"crypto/x509"

	"github.com/mayfly-ca/mayfly/ca/pki"
)

// SpareKey implements [engine.Store].
func (s *Store) SpareKey(ctx context.Context, label string) (key *pki.Key, err error) {
	const query = "SELECT key_name, key_version, public_key FROM spare_keys WHERE label = $1 ORDER BY key_name LIMIT 1"
	err = s.each(ctx, query, []any{label}, func(rows row) (err error) {
		var der []byte
		key = &pki.Key{}
		if err := rows.Scan(&key.Name, &key.Version, &der); err != nil {
			return err
		}
		key.Public, err = x509.ParsePKIXPublicKey(der)
		return err
	})
	return key, err
}

func (t *tx) PutSpareKey(ctx context.Context, label string, key pki.Key) error {
	der, err := x509.MarshalPKIXPublicKey(key.Public)
	if err != nil {
		return err
	}
	const insert = "INSERT INTO spare_keys (key_name, key_version, public_key, label) VALUES ($1, $2, $3, $4)"
	return t.write(ctx, insert, key.Name, key.Version, der, label)
}

func (t *tx) TakeSpareKey(ctx context.Context, name string) (bool, error) {
	n, err := t.count(ctx, "DELETE FROM spare_keys WHERE key_name = $1", name)
	return n == 1, err
}

func (t *tx) DropSpareKeys(ctx context.Context) error { return t.write(ctx, "DELETE FROM spare_keys") }
