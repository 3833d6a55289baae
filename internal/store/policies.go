package store

import (
	"context"
	"encoding/json"
)

func (q queries) PolicySource(ctx context.Context, version int) (source []byte, files map[string]string, err error) {
	encoded := "null"
	if err := q.one(ctx, "SELECT source, files FROM policies WHERE version = $1", []any{version}, &source, &encoded); err != nil {
		return nil, nil, err
	}
	err = json.Unmarshal([]byte(encoded), &files)
	return source, files, err
}

func (t *tx) PutPolicy(ctx context.Context, version int, source []byte, files map[string]string) error {
	return t.write(ctx, "INSERT INTO policies (version, source, files) VALUES ($1, $2, $3)", version, source, asJSON(files))
}
