package store

import (
	"context"
	"encoding/json"
)

func (q queries) PolicySource(ctx context.Context, version int) (source []byte, files map[string]string, err error) {
	const query = "SELECT source, files FROM policies WHERE version = $1"
	encoded := "null" // This stays if there is no such version.
	if err := q.one(ctx, query, []any{version}, &source, &encoded); err != nil {
		return nil, nil, err
	}
	err = json.Unmarshal([]byte(encoded), &files)
	return source, files, err
}

func (t *tx) PutPolicy(ctx context.Context, version int, source []byte, files map[string]string) error {
	const insert = "INSERT INTO policies (version, source, files) VALUES ($1, $2, $3)"
	return t.write(ctx, insert, version, source, asJSON(files))
}
