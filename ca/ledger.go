package ca

import (
	"context"
	"slices"
	"strings"
	"time"
)

// An Outcome sorts ledger records.
type Outcome string

// The outcomes.
const (
	Issued   Outcome = "issued"
	Refused  Outcome = "refused"
	Verified Outcome = "verified"
	Changed  Outcome = "changed"
)

// A Record is one entry of the ledger. Its JSON is the stored form: fields may
// be added, never renamed. The API's Record documents each.
type Record struct {
	Seq           int64             `json:"seq"`
	Time          time.Time         `json:"time"`
	Event         string            `json:"event"`
	Outcome       Outcome           `json:"outcome"`
	Caller        string            `json:"caller"`
	PolicyVersion int               `json:"policy_version"`
	From          string            `json:"from,omitempty"`
	Agent         string            `json:"agent,omitempty"`
	Session       string            `json:"session,omitempty"`
	Destination   string            `json:"destination,omitempty"`
	Rule          string            `json:"rule,omitempty"`
	Reason        Reason            `json:"reason,omitempty"`
	Kind          Kind              `json:"kind,omitempty"`
	Serial        string            `json:"serial,omitempty"`
	Login         string            `json:"login,omitempty"`
	Key           string            `json:"key,omitempty"`
	Generation    int               `json:"generation,omitempty"`
	ExpiresAt     time.Time         `json:"expires_at,omitzero"`
	Details       map[string]string `json:"details,omitempty"`
}

// MakesCertificate reports whether r is the record of a certificate's making.
// Only one may have its serial; others, such as a revocation, mention it.
func (r *Record) MakesCertificate() bool { return r.Outcome == Issued || r.Event == "issuer.create" }

// note adds details, given as name and value in turn, and leaves out those that are empty.
func (r *Record) note(pairs ...string) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] == "" {
			continue
		}
		if r.Details == nil {
			r.Details = map[string]string{}
		}
		r.Details[pair[0]] = pair[1]
	}
}

// callerCA stands in the ledger for the CA's own upkeep.
const callerCA = "ca"

// A RecordFilter selects records. A zero field selects all.
type RecordFilter struct {
	Agent, Session, Destination, Serial string
	Outcome                             Outcome
	Since, Until                        time.Time
	Before                              int64 // only records with a lower Seq
	After                               int64 // only those with a higher one, and oldest first
	Limit                               int
	MaxBytes                            int // unless 0, the list ends with the record whose Size takes the sum to this
}

// PageBytes is the size at which a page of a list ends, however few entries it has.
const PageBytes = 4 << 20

// Size returns the bytes of the record's details. All the rest of it is short.
func (r *Record) Size() (bytes int) {
	for name, value := range r.Details {
		bytes += len(name) + len(value)
	}
	return bytes
}

// LastSeq returns that of the ledger's last record.
func (c *CA) LastSeq(ctx context.Context) (int64, error) {
	head, err := c.store.Head(ctx)
	return head.Seq, storeError(err)
}

// Records reads the ledger.
func (c *CA) Records(ctx context.Context, f RecordFilter) ([]Record, error) {
	f.Outcome = Outcome(strings.ToLower(string(f.Outcome)))
	switch f.Outcome {
	case "", Issued, Refused, Verified, Changed:
	default:
		return nil, Errorf(BadRequest, "%.40q is not an outcome", f.Outcome).WithHint("use issued, refused, verified or changed")
	}
	if f.Serial != "" {
		var err error
		if f.Serial, err = parseSerial(f.Serial); err != nil {
			return nil, err
		}
	}
	records, err := c.store.Records(ctx, f)
	return records, storeError(err)
}

// The bounds on one count.
const (
	maxSpans = 200
	maxStep  = 366 * 24 * time.Hour
)

// A Tally is how many records of one span of time have each of two outcomes.
type Tally struct{ Issued, Refused int64 }

// Tallies counts the records of f's agent, session and destination in spans of one step each, from f.Since on.
func (c *CA) Tallies(ctx context.Context, f RecordFilter, step time.Duration, spans int) ([]Tally, error) {
	if f.Since.IsZero() || step < time.Second || step > maxStep || spans < 1 || spans > maxSpans {
		return nil, Errorf(BadRequest, "these spans cannot be counted").WithHint("give a start, a step from 1 second to 366 days, and 1 to %d spans", maxSpans)
	}
	edges := make([]time.Time, spans+1)
	for i := range edges {
		edges[i] = f.Since.Add(time.Duration(i) * step)
	}
	tallies, err := c.store.Tallies(ctx, f, edges)
	return tallies, storeError(err)
}

// KeptFrom returns the time of the oldest record if earlier ones were pruned, and otherwise the zero time.
func (c *CA) KeptFrom(ctx context.Context) (time.Time, error) {
	head := c.latest.Load()
	if head.Pruned == 0 {
		return time.Time{}, nil
	}
	oldest, err := c.store.Records(ctx, RecordFilter{After: head.Pruned, Limit: 1})
	if len(oldest) == 0 {
		return head.Time, storeError(err)
	}
	return oldest[0].Time, nil
}

// parseSerial takes a serial as the ledger, openssl or sshd prints it, and
// returns the ledger's form. An X.509 serial has more digits than any SSH one,
// so hex and decimal cannot be taken for each other.
func parseSerial(s string) (string, error) {
	serial := strings.ToLower(strings.TrimSpace(s))
	serial = strings.TrimPrefix(strings.TrimPrefix(serial, "serial="), "0x")
	serial = strings.TrimLeft(strings.ReplaceAll(serial, ":", ""), "0")
	if !madeOf(serial, digits+"abcdef") {
		return "", Errorf(BadRequest, "%.80q is not a serial", s).WithHint("give hex for X.509 and decimal for SSH, as `mayfly audit list` prints them")
	}
	return serial, nil
}
