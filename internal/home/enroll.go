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

// Enroll fills the home from an enrolment token. It calls register to send the token and a key to the CA.
//
// Each token gets a new key. The key is on disk before it is sent, so a retry after a lost reply or a crash sends the
// same key. The new key replaces the home's key only once the CA has accepted it.
func (d Dir) Enroll(token ca.Token, register func(crypto.Signer) error) error {
	server, err := d.Server()
	if err != nil {
		return err
	}
	_, err = d.Key()
	hasKey := !errors.Is(err, fs.ErrNotExist)
	if hasKey && server.Enrolment == "" {
		return fmt.Errorf("%s holds a key from `mayfly keygen`, which enrolling would replace; "+
			"give the session a home of its own with --home", d)
	}

	enrolment := strings.TrimPrefix(ca.Fingerprint([]byte(token.Hash())), "sha256:")[:16]
	name := "enrolling-" + enrolment + ".pem"
	_, err = os.Stat(d.path(name))
	hasPendingKey := err == nil
	if !hasPendingKey && hasKey && server.Enrolment == enrolment {
		name = identityFile // The home has already enrolled with this token, so it sends the same key again.
	}
	key, err := d.ensureKey(name)
	if err != nil {
		return err
	}
	if err := register(key); err != nil {
		if name != identityFile && ca.ReasonOf(err).Refusal() {
			_ = os.Remove(d.path(name))
		}
		return err
	}
	// A crash between the next two steps leaves the home with the new CA's address and the old key. A retry fixes that.
	if err := d.SetServer(Server{Address: token.Address, Pins: token.Pins, Enrolment: enrolment}); err != nil {
		return err
	}
	return os.Rename(d.path(name), d.path(identityFile))
}
