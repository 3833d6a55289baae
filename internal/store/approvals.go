package store

import (
	"context"
	"encoding/json"

	"github.com/mayfly-ca/mayfly/internal/engine"
)

const approvalColumns = "seq, id, session, agent, destination, rule, params, login, command, " +
	"approvers, terms, why, state, period, decided_by, requested_at, expires_at, announced"

func (q queries) Approvals(ctx context.Context, f engine.ApprovalFilter) (list []*engine.Approval, err error) {
	by := newestFirst
	if f.OldestFirst {
		by = oldestFirst
	}
	where := q.approvalConditions(f)
	query := "SELECT " + approvalColumns + " FROM approvals" + where.page(by, f.Before, f.Limit)
	err = q.each(ctx, query, where.args, func(rows row) error {
		var (
			a                 engine.Approval
			values, approvers []byte
		)
		err := rows.Scan(&a.Seq, &a.ID, &a.Session, &a.Agent, &a.Destination, &a.Rule, &values, &a.Login, &a.Command,
			&approvers, &a.Digest, &a.Why, &a.State, &a.Period, &a.DecidedBy,
			timeColumn{&a.RequestedAt}, timeColumn{&a.ExpiresAt}, &a.Announced)
		if err != nil {
			return err
		}
		list = append(list, &a)
		if err := json.Unmarshal(values, &a.Values); err != nil {
			return err
		}
		return json.Unmarshal(approvers, &a.Approvers)
	})
	return list, err
}

func (q queries) approvalConditions(f engine.ApprovalFilter) (where conditions) {
	if f.ID != "" {
		where.add("id = " + where.bind(f.ID))
	}
	if f.Session != "" {
		where.add("session = " + where.bind(f.Session))
	}
	if f.State != "" {
		where.add("state = " + where.bind(string(f.State)))
	}
	if f.Approvers != nil {
		wanted := q.jsonElements(where.bind(asJSON(f.Approvers)))
		where.add("EXISTS (" + q.jsonElements("approvers") + " WHERE value IN (" + wanted + "))")
	}
	if !f.LiveAt.IsZero() {
		// The likelihood tells SQLite's planner that few approvals are unexpired, so that it uses their index.
		unexpired := "expires_at > " + where.bind(micros(f.LiveAt))
		where.add(q.pick(dialectSQL{sqlite: "likelihood(" + unexpired + ", 0.01)", postgres: unexpired}))
		where.add("state <> 'spent'")
		where.add("EXISTS (SELECT 1 FROM sessions WHERE sessions.id = approvals.session AND ended_at = 0)")
	}
	if f.Unannounced {
		where.add("NOT announced")
	}
	if f.After > 0 {
		where.add("seq > " + where.bind(f.After))
	}
	return where
}

func (t *tx) PutApproval(ctx context.Context, a *engine.Approval) error {
	const upsert = "INSERT INTO approvals (" + approvalColumns + `)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)
		ON CONFLICT (seq) DO UPDATE SET state = excluded.state, period = excluded.period,
			decided_by = excluded.decided_by, expires_at = excluded.expires_at`
	return t.write(ctx, upsert, a.Seq, a.ID, a.Session, a.Agent, a.Destination, a.Rule, asJSON(a.Values),
		a.Login, a.Command, asJSON(a.Approvers), a.Digest, a.Why, string(a.State), a.Period, a.DecidedBy,
		micros(a.RequestedAt), micros(a.ExpiresAt), a.Announced)
}

func (t *tx) MarkAnnounced(ctx context.Context, id string) error {
	return t.write(ctx, "UPDATE approvals SET announced = TRUE WHERE id = $1", id)
}
