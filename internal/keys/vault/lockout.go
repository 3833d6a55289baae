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

// By default Vault locks a role out at its fifth failed login, and then refuses even a valid secret id. It forgets the
// failures after 15 minutes without another.
const (
	maxRefusals   = 4
	refusalMemory = 16 * time.Minute
)

// A lockoutTracker remembers the refused AppRole logins that count towards a lockout. It keeps them in a file, because
// a supervisor that keeps restarting the CA would otherwise cause the lockout.
type lockoutTracker struct {
	path        string
	Last        time.Time `json:"last"`
	Credentials []string  `json:"credentials"` // a hash of the credentials of each refused login
}

func loadLockoutTracker(path string) *lockoutTracker {
	r := &lockoutTracker{path: path}
	if data, err := os.ReadFile(path); err == nil {
		_ = json.Unmarshal(data, r) // A file that cannot be read counts as empty.
	}
	return r
}

// allow fails if a login with these credentials could lead to a lockout.
func (r *lockoutTracker) allow(credentials string) error {
	until := r.Last.Add(refusalMemory)
	if time.Now().After(until) {
		r.Credentials = nil
	}
	if len(r.Credentials) < maxRefusals && !slices.Contains(r.Credentials, credentials) {
		return nil
	}
	next := until.Format(time.RFC3339)
	return ca.Errorf(ca.KeysUnavailable,
		"Vault refused the CA's approle login, and trying again now could lock the role out").
		WithHint("an operator must give it a valid role id and secret id").
		WithCause(fmt.Errorf("the next try is at %s; to try now, delete %s and restart", next, r.path))
}

// record remembers the result of a login.
func (r *lockoutTracker) record(credentials string, err error) {
	refused, _ := errors.AsType[refusedLogin](err)
	switch {
	case err == nil:
		r.Credentials = nil
		_ = os.Remove(r.path)
	case refused.wrongID:
		r.Last = time.Now()
		r.Credentials = append(r.Credentials, credentials)
		if data, err := json.Marshal(r); err == nil && r.path != "" {
			_ = atomicfile.Write(r.path, data, 0o600) // If this fails, the refusal is still in memory.
		}
	}
}
