package store

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/mayfly-ca/mayfly/internal/engine"
)

const approvalColumns = "seq, id, session, agent, destination, rule, params, login, command, approvers, terms, why, state, period, decided_by, requested_at, expires_at, announced"

func (q queries) Approvals(ctx context.Context, f engine.ApprovalFilter) (list []*engine.Approval, err error) {
	var where conditions
	for _, c := range [][2]string{{"id", f.ID}, {"session", f.Session}, {"state", string(f.State)}} {
		if c[1] != "" {
			where.add(c[0]+" = ?", c[1])
		}
	}
	if f.Approvers != nil {
		where.add("EXISTS (SELECT 1 FROM json_each(approvers) WHERE value IN (SELECT value FROM json_each(?)))", asJSON(f.Approvers))
	}
	if !f.LiveAt.IsZero() {
		where.add("likelihood(expires_at > ?, 0.01) AND state <> 'spent' AND EXISTS (SELECT 1 FROM sessions WHERE sessions.id = approvals.session AND ended_at = 0)", micros(f.LiveAt))
	}
	if f.Unannounced {
		where.add("NOT announced")
	}
	if f.After > 0 {
		where.add("seq > ?", f.After)
	}
	clause := where.newestFirst(f.Before, f.Limit)
	if f.OldestFirst {
		clause = reversed(clause)
	}
	err = q.each(ctx, "SELECT "+approvalColumns+" FROM approvals"+clause, where.args, func(rows row) error {
		var (
			a                 engine.Approval
			values, approvers []byte
		)
		err := rows.Scan(&a.Seq, &a.ID, &a.Session, &a.Agent, &a.Destination, &a.Rule, &values, &a.Login, &a.Command, &approvers, &a.Digest, &a.Why,
			&a.State, &a.Period, &a.DecidedBy, instant{&a.RequestedAt}, instant{&a.ExpiresAt}, &a.Announced)
		list = append(list, &a)
		return errors.Join(err, json.Unmarshal(values, &a.Values), json.Unmarshal(approvers, &a.Approvers))
	})
	return list, err
}

func (t *tx) PutApproval(ctx context.Context, a *engine.Approval) error {
	return t.write(ctx, "INSERT INTO approvals ("+approvalColumns+`) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
		ON CONFLICT (seq) DO UPDATE SET state = excluded.state, period = excluded.period, decided_by = excluded.decided_by, expires_at = excluded.expires_at`,
		a.Seq, a.ID, a.Session, a.Agent, a.Destination, a.Rule, asJSON(a.Values), a.Login, a.Command, asJSON(a.Approvers), a.Digest, a.Why,
		string(a.State), a.Period, a.DecidedBy, micros(a.RequestedAt), micros(a.ExpiresAt), a.Announced)
}

func (t *tx) MarkAnnounced(ctx context.Context, id string) error {
	return t.write(ctx, "UPDATE approvals SET announced = TRUE WHERE id = ?", id)
}
