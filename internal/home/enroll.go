package home

import (
	"crypto"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
)

// Enroll fills the home from a token, which spend sends with the given key.
//
// Each token gets a new key. It is on disk before it is used, so a retry after
// a lost reply or a crash brings the same one, and it replaces the home's key
// only once the CA has taken it.
func (d Dir) Enroll(token ca.Token, spend func(crypto.Signer) error) error {
	server, err := d.Server()
	if err != nil {
		return err
	}
	_, err = d.Key()
	hasKey := !errors.Is(err, fs.ErrNotExist)
	if hasKey && server.Enrolment == "" {
		return fmt.Errorf("%s holds a key from `mayfly keygen`, which enrolling would replace; give the session a home of its own with --home", d)
	}

	enrolment := strings.TrimPrefix(ca.Fingerprint([]byte(token.Hash())), "sha256:")[:16]
	name := "enrolling-" + enrolment + ".pem"
	if _, err := os.Stat(d.path(name)); err != nil && hasKey && server.Enrolment == enrolment {
		name = identityFile // This token has filled the home before.
	}
	key, err := d.ensureKey(name)
	if err != nil {
		return err
	}
	if err := spend(key); err != nil {
		if name != identityFile && ca.ReasonOf(err).Refusal() {
			_ = os.Remove(d.path(name))
		}
		return err
	}
	// A crash between these two leaves the new CA with the old key, which a retry mends.
	if err := d.SetServer(Server{Address: token.Address, Pins: token.Pins, Enrolment: enrolment}); err != nil {
		return err
	}
	return os.Rename(d.path(name), d.path(identityFile))
}
