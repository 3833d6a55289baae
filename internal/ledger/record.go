package ledger

import (
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
)

// An Outcome is the broad class of a record, by which the ledger is searched and counted.
type Outcome string

// The outcomes.
const (
	Issued   Outcome = "issued"
	Refused  Outcome = "refused"
	Verified Outcome = "verified"
	Changed  Outcome = "changed"
)

// A Record is one entry of the ledger. Its JSON is what is stored and hashed, so fields may be added but never renamed.
// The API's Record message documents each field.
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

// MakesCertificate reports whether r records the creation of a certificate. Each serial has only one such record. Other
// records, such as a revocation, may mention the serial.
func (r *Record) MakesCertificate() bool {
	return r.Outcome == Issued || r.Event == EventIntermediateCreate
}

// AddDetails adds details, given as alternating names and values. It leaves out the details whose value is empty.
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

// Size returns the number of bytes in the record's details. The record's other fields are all short.
func (r *Record) Size() (bytes int) {
	for name, value := range r.Details {
		bytes += len(name) + len(value)
	}
	return bytes
}

// A RecordFilter selects records. A field with its zero value does not restrict them.
type RecordFilter struct {
	Agent, Session, Destination, Serial string
	Outcome                             Outcome
	Since, Until                        time.Time
	Before                              int64 // only records with a lower Seq
	After                               int64 // only records with a higher Seq, listed oldest first
	Limit                               int
	// MaxBytes, unless it is 0, ends the list with the record that brings the sum of [Record.Size] to this many bytes.
	MaxBytes int
}

// A Tally counts the issued and the refused records in one span of time.
type Tally struct{ Issued, Refused int64 }
