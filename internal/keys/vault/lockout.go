package vault

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
)

// By default Vault locks a role out, even with a good secret id, at the fifth
// failed login, and forgets failures after 15 minutes without one.
const (
	maxRefusals   = 4
	refusalMemory = 16 * time.Minute
)

// refusals are the AppRole logins that count towards a lockout. They are kept
// in a file, or a supervisor that restarts the CA would do the hammering.
type refusals struct {
	path        string
	Last        time.Time `json:"last"`
	Credentials []string  `json:"credentials"` // hashes
}

func loadRefusals(path string) *refusals {
	r := &refusals{path: path}
	if data, err := os.ReadFile(path); err == nil {
		_ = json.Unmarshal(data, r) // What cannot be read is forgotten.
	}
	return r
}

// allow fails if a login with these credentials could lead to a lockout.
func (r *refusals) allow(credentials string) error {
	until := r.Last.Add(refusalMemory)
	if time.Now().After(until) {
		r.Credentials = nil
	}
	if len(r.Credentials) < maxRefusals && !slices.Contains(r.Credentials, credentials) {
		return nil
	}
	return ca.Errorf(ca.KeysUnavailable, "Vault refused the CA's approle login, and trying again now could lock the role out").
		WithHint("an operator must give it a valid role id and secret id").
		WithCause(fmt.Errorf("the next try is at %s; to try now, delete %s and restart", until.Format(time.RFC3339), r.path))
}

// note takes the result of a login.
func (r *refusals) note(credentials string, err error) {
	refused, _ := errors.AsType[refusedLogin](err)
	switch {
	case err == nil:
		r.Credentials = nil
		_ = os.Remove(r.path)
	case refused.wrongID:
		r.Last, r.Credentials = time.Now(), append(r.Credentials, credentials)
		if data, err := json.Marshal(r); err == nil && r.path != "" {
			_ = atomicfile.Write(r.path, data, 0o600) // If it cannot be kept, memory still has it.
		}
	}
}
