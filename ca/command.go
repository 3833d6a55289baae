package ca

import (
	"context"
	"strconv"
	"time"
	"unicode/utf8"
)

// MaxCommand is the longest command that a guard lets through. A longer one is
// refused, since cutting it would hide its end from the ledger.
const MaxCommand = 64 << 10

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
	cert, err := c.store.Certificate(ctx, serial)
	if err != nil {
		return nil, storeError(err)
	}
	r := caller.Guard.record("command", Verified, caller.String())
	if cert == nil || cert.Session == "" || cert.Destination != r.Destination {
		// The guard has checked its signature, so this is worth an operator's notice.
		r.Details["unknown_serial"] = strconv.Quote(serial[:min(len(serial), maxName)])
		return nil, c.refuse(ctx, caller, r, Errorf(NotGranted, "the CA has no record of this certificate").WithHint("tell an operator: the root may have leaked"))
	}
	r.Agent, r.Session, r.Serial, r.Login = cert.Agent, cert.Session, cert.Serial, cert.Login
	tooLong := len(asked) > MaxCommand || len(forced) > MaxCommand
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

	return commitOnce(ctx, c, caller, func(t *tx) (*Command, error) {
		if tooLong {
			return nil, t.refuse(r, Errorf(BadRequest, "the command is longer than %d KiB", MaxCommand>>10).WithHint("send a script on stdin"))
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
			return nil, t.refuse(r, RevokedCertificate())
		case s == nil || !caller.now.Before(cert.ExpiresAt):
			return nil, t.refuse(r, ExpiredCertificate())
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
func (c *CA) EndCommand(ctx context.Context, caller *Caller, id int64, cut Reason) error {
	return c.commitAs(ctx, caller.withReserve(), func(t *tx) error {
		cmd, err := t.TakeCommand(t.ctx, caller.Guard.Destination, id)
		if cmd != nil && cut.Refusal() {
			r := caller.Guard.record("command.cut", Refused, caller.String())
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

// RevokedCertificate is how a guard refuses one.
func RevokedCertificate() error {
	return Errorf(Revoked, "the certificate was revoked").WithHint("its session has ended, or an operator has stopped it")
}

// ExpiredCertificate is how a guard refuses one.
func ExpiredCertificate() error {
	return Errorf(CertificateExpired, "the certificate has expired").WithHint("get a new one, and connect again")
}
