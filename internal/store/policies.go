package store

import "context"

func (q queries) PolicySource(ctx context.Context, version int) (source []byte, err error) {
	err = q.one(ctx, "SELECT source FROM policies WHERE version = ?", []any{version}, &source)
	return source, err
}

func (t *tx) PutPolicy(ctx context.Context, version int, source []byte) error {
	_, err := t.exec(ctx, "INSERT INTO policies (version, source) VALUES (?, ?)", version, source)
	return err
}
