package ledger

import (
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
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
	Event         Event             `json:"event"`
	Outcome       Outcome           `json:"outcome"`
	Caller        string            `json:"caller"`
	PolicyVersion int               `json:"policy_version"`
	From          string            `json:"from,omitempty"`
	Agent         string            `json:"agent,omitempty"`
	Session       string            `json:"session,omitempty"`
	Destination   string            `json:"destination,omitempty"`
	Rule          string            `json:"rule,omitempty"`
	Reason        ca.Reason         `json:"reason,omitempty"`
	Kind          pki.Kind          `json:"kind,omitempty"`
	Serial        string            `json:"serial,omitempty"`
	Login         string            `json:"login,omitempty"`
	Key           string            `json:"key,omitempty"`
	Generation    int               `json:"generation,omitempty"`
	ExpiresAt     time.Time         `json:"expires_at,omitzero"`
	Details       map[string]string `json:"details,omitempty"`
}

// MakesCertificate reports whether r is the record of a certificate's making.
// Only one may have its serial; others, such as a revocation, mention it.
func (r *Record) MakesCertificate() bool {
	return r.Outcome == Issued || r.Event == EventIntermediateCreate
}

// AddDetails adds details, given as name and value in turn, and leaves out those that are empty.
func (r *Record) AddDetails(pairs ...string) {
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

// Size returns the bytes of the record's details. All the rest of it is short.
func (r *Record) Size() (bytes int) {
	for name, value := range r.Details {
		bytes += len(name) + len(value)
	}
	return bytes
}

// A Tally is how many records of one span of time have each of two outcomes.
type Tally struct{ Issued, Refused int64 }
