package engine

import (
	"context"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// A Command is an SSH command that is running under a guard.
// While it runs, a revocation reaches its certificate even if the certificate has expired.
type Command struct {
	ID                                  int64 // the seq of its record
	Serial, Destination, Agent, Session string
	Until                               time.Time // when the session ends, and the command with it
}

// StartCommand records that an SSH certificate is about to run a command on the guard's server, or refuses that.
// forced is the certificate's forced command, if it has one, which runs in place of what was asked.
func (c *CA) StartCommand(ctx context.Context, caller *Caller, serial string, asked, forced []byte) (*Command, error) {
	if err := c.requireRole(ctx, caller, "StartCommand", policy.RoleGuard); err != nil {
		return nil, err
	}
	cert, err := c.store.Certificate(ctx, serial)
	if err != nil {
		return nil, storeError(err)
	}
	r := caller.Guard.newRecord(ledger.EventCommand, ledger.Verified, caller.String())
	if cert == nil || cert.Session == "" || cert.Destination != r.Destination {
		// The guard has verified the certificate's signature, so an operator should know of this.
		r.Details["unknown_serial"] = strconv.Quote(serial[:min(len(serial), protocol.MaxName)])
		return nil, c.refuse(ctx, caller, r, ca.Errorf(ca.NotGranted, "the CA has no record of this certificate").
			WithHint("tell an operator: the root may have leaked"))
	}
	r.Agent = cert.Agent
	r.Session = cert.Session
	r.Serial = cert.Serial
	r.Login = cert.Login
	tooLong := len(asked) > protocol.MaxCommand || len(forced) > protocol.MaxCommand
	switch {
	case tooLong:
	case len(forced) > 0:
		r.Details["command"] = asText(forced)
		r.Details["asked"] = asText(asked)
	default:
		r.Details["command"] = asText(asked)
	}
	if err := c.chargeCommand(caller, &r); err != nil {
		return nil, err
	}
	return commitOnce(ctx, c, caller, func(t *txn) (*Command, error) {
		if tooLong {
			err := ca.Errorf(ca.BadRequest, "the command is longer than %d KiB", protocol.MaxCommand>>10)
			return nil, t.refuse(r, err.WithHint("send a script on stdin"))
		}
		return t.startCommand(cert, r, caller.now)
	})
}

// startCommand takes the record of the certificate's issuing, and the record of the command.
func (t *txn) startCommand(cert *ledger.Record, r ledger.Record, now time.Time) (*Command, error) {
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
	case s == nil || !now.Before(cert.ExpiresAt):
		return nil, t.refuse(r, protocol.ExpiredCertificate())
	}
	t.record(r)
	cmd := &Command{
		ID: t.head.Seq, Until: s.ExpiresAt,
		Serial: cert.Serial, Destination: cert.Destination, Agent: cert.Agent, Session: cert.Session,
	}
	return cmd, t.write().PutCommand(t.ctx, cmd)
}

// EndCommand notes that a command is over. If the guard cut it off, cut says why, and goes into the ledger.
func (c *CA) EndCommand(ctx context.Context, caller *Caller, id int64, cut ca.Reason) error {
	if err := c.requireRole(ctx, caller, "EndCommand", policy.RoleGuard); err != nil {
		return err
	}
	return c.commitAs(ctx, caller.withReserve(), func(t *txn) error {
		cmd, err := t.write().TakeCommand(t.ctx, caller.Guard.Destination, id)
		if err != nil {
			return err
		}
		if cmd != nil && cut.Refusal() {
			r := caller.Guard.newRecord(ledger.EventCommandCut, ledger.Refused, caller.String())
			r.Agent = cmd.Agent
			r.Session = cmd.Session
			r.Serial = cmd.Serial
			r.Reason = cut
			r.AddDetails("started_as", strconv.FormatInt(id, 10))
			t.record(r)
		}
		return nil
	})
}

// asText keeps every byte of a command readable in the ledger's JSON.
func asText(b []byte) string {
	if utf8.Valid(b) {
		return string(b)
	}
	return strconv.Quote(string(b))
}
