package engine

import (
	"context"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/mayfly-ca/mayfly/ca/policy"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// A Command is one that is running under a guard. While it is, a revocation
// reaches its certificate even if that has expired.
type Command struct {
	ID                                  int64 // the seq of its record
	Serial, Destination, Agent, Session string
	Until                               time.Time // the session's end, and so the command's
}

// StartCommand records that an SSH certificate is about to run a command at the
// guard's server, or refuses. Forced is what runs in its place, if anything.
func (c *CA) StartCommand(ctx context.Context, caller *Caller, serial string, asked, forced []byte) (*Command, error) {
	if err := c.requireRole(ctx, caller, "StartCommand", policy.RoleGuard); err != nil {
		return nil, err
	}
	cert, err := c.store.Certificate(ctx, serial)
	if err != nil {
		return nil, storeError(err)
	}
	r := caller.Guard.record(ledger.EventCommand, ledger.Verified, caller.String())
	if cert == nil || cert.Session == "" || cert.Destination != r.Destination {
		// The guard has checked its signature, so this is worth an operator's notice.
		r.Details["unknown_serial"] = strconv.Quote(serial[:min(len(serial), protocol.MaxName)])
		return nil, c.refuse(ctx, caller, r, ca.Errorf(ca.NotGranted, "the CA has no record of this certificate").WithHint("tell an operator: the root may have leaked"))
	}
	r.Agent, r.Session, r.Serial, r.Login = cert.Agent, cert.Session, cert.Serial, cert.Login
	tooLong := len(asked) > protocol.MaxCommand || len(forced) > protocol.MaxCommand
	switch {
	case tooLong:
	case len(forced) > 0:
		r.Details["command"], r.Details["asked"] = asText(forced), asText(asked)
	default:
		r.Details["command"] = asText(asked)
	}
	if err := c.chargeCommand(caller, &r); err != nil {
		return nil, err
	}

	return commitOnce(ctx, c, caller, func(t *txn) (*Command, error) {
		if tooLong {
			return nil, t.refuse(r, ca.Errorf(ca.BadRequest, "the command is longer than %d KiB", protocol.MaxCommand>>10).WithHint("send a script on stdin"))
		}
		s, err := t.Session(t.ctx, cert.Session)
		if err != nil {
			return nil, err
		}
		revoked, err := t.IsRevoked(t.ctx, coveringEntries(cert.Serial))
		switch {
		case err != nil:
			return nil, err
		case revoked, s != nil && !s.EndedAt.IsZero():
			return nil, t.refuse(r, protocol.RevokedCertificate())
		case s == nil || !caller.now.Before(cert.ExpiresAt):
			return nil, t.refuse(r, protocol.ExpiredCertificate())
		}
		t.record(r)
		cmd := &Command{
			ID: t.head.Seq, Until: s.ExpiresAt,
			Serial: cert.Serial, Destination: cert.Destination, Agent: cert.Agent, Session: cert.Session,
		}
		return cmd, t.PutCommand(t.ctx, cmd)
	})
}

// EndCommand notes that a command is over. If the guard cut it off, the ledger says why.
func (c *CA) EndCommand(ctx context.Context, caller *Caller, id int64, cut ca.Reason) error {
	if err := c.requireRole(ctx, caller, "EndCommand", policy.RoleGuard); err != nil {
		return err
	}
	return c.commitAs(ctx, caller.withReserve(), func(t *txn) error {
		cmd, err := t.TakeCommand(t.ctx, caller.Guard.Destination, id)
		if cmd != nil && cut.Refusal() {
			r := caller.Guard.record(ledger.EventCommandCut, ledger.Refused, caller.String())
			r.Agent, r.Session, r.Serial, r.Reason, r.Details["started_as"] = cmd.Agent, cmd.Session, cmd.Serial, cut, strconv.FormatInt(id, 10)
			t.record(r)
		}
		return err
	})
}

// asText keeps every byte of a command readable in the ledger's JSON.
func asText(b []byte) string {
	if utf8.Valid(b) {
		return string(b)
	}
	return strconv.Quote(string(b))
}
