package store

import (
	"context"
	"encoding/json"

	"github.com/mayfly-ca/mayfly/internal/engine"
)

func (q queries) Replicas(ctx context.Context) (list []engine.Replica, err error) {
	err = q.each(ctx, "SELECT id, name, beat, clock, features FROM replicas ORDER BY name", nil, func(rows row) error {
		var (
			r        engine.Replica
			features []byte
		)
		if err := rows.Scan(&r.ID, &r.Name, &r.Beat, timeColumn{&r.Clock}, &features); err != nil {
			return err
		}
		err := json.Unmarshal(features, &r.Features)
		list = append(list, r)
		return err
	})
	return list, err
}

func (t *tx) PutReplica(ctx context.Context, r engine.Replica) error {
	return t.write(ctx, `INSERT INTO replicas (id, name, beat, clock, features) VALUES ($1, $2, 1, $3, $4)
		ON CONFLICT (id) DO UPDATE SET beat = replicas.beat + 1, clock = excluded.clock`,
		r.ID, r.Name, micros(r.Clock), asJSON(r.Features))
}

func (t *tx) RemoveReplica(ctx context.Context, id string) error {
	return t.write(ctx, "DELETE FROM replicas WHERE id = $1", id)
}
