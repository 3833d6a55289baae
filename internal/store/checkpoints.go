package store

import (
	"context"
	"crypto/x509"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

func (q queries) Checkpoints(ctx context.Context, after, through int64) ([]ledger.Signed, error) {
	return q.checkpoints(ctx, "WHERE size > ? AND size <= ? ORDER BY size", after, through)
}

func (q queries) LastCheckpoint(ctx context.Context) (*ledger.Signed, error) {
	list, err := q.checkpoints(ctx, "ORDER BY size DESC LIMIT 1")
	if len(list) == 0 || err != nil {
		return nil, err
	}
	return &list[0], nil
}

func (q queries) checkpoints(ctx context.Context, clause string, args ...any) (list []ledger.Signed, err error) {
	err = q.each(ctx, "SELECT size, note FROM checkpoints "+clause, args, func(rows row) error {
		list = append(list, ledger.Signed{})
		return rows.Scan(&list[len(list)-1].Size, &list[len(list)-1].Note)
	})
	return list, err
}

func (t *tx) PutCheckpoint(ctx context.Context, c ledger.Signed) error {
	return t.write(ctx, "INSERT INTO checkpoints (size, note) VALUES (?, ?) ON CONFLICT DO NOTHING", c.Size, c.Note)
}

func (q queries) Seal(ctx context.Context) (seal *ca.Seal, err error) {
	err = q.each(ctx, "SELECT key_name, key_version, public_key, secret FROM seal", nil, func(rows row) (err error) {
		var der []byte
		seal = &ca.Seal{}
		if err = rows.Scan(&seal.Key.Name, &seal.Key.Version, &der, &seal.Secret); err == nil {
			seal.Key.Public, err = x509.ParsePKIXPublicKey(der)
		}
		return err
	})
	return seal, err
}

func (t *tx) PutSeal(ctx context.Context, s *ca.Seal) error {
	der, err := x509.MarshalPKIXPublicKey(s.Key.Public)
	if err != nil {
		t.failure = err
		return err
	}
	err = t.write(ctx, "INSERT INTO seal (id, key_name, key_version, public_key, secret) VALUES (1, ?, ?, ?, ?)", s.Key.Name, s.Key.Version, der, s.Secret)
	return err
}
