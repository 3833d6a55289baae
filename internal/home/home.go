// Package home reads and writes a home: the folder that holds one caller's private key, the CA's address, and the pins
// by which the caller recognises the CA. Start reading at [Dir]. [Dir.Enroll] fills a home from an enrolment token.
package home

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
)

const (
	// identityFile has the key and a certificate for it, for tools such as grpcurl.
	identityFile = "identity.pem"
	serverFile   = "ca.json"
	maxFile      = 1 << 20
)

// A Dir is the path of a home.
type Dir string

// Server is where the CA is and how to recognise it.
type Server struct {
	Address string   `json:"address"`
	Pins    []string `json:"pins"`
	// Enrolment is a short hash of the token with which this home was enrolled, or "" if it was not enrolled.
	Enrolment string `json:"enrolment,omitempty"`
}

// Find returns dir or, if that is empty, $MAYFLY_HOME or else "mayfly" in the
// user's configuration folder.
func Find(dir string) (Dir, error) {
	if dir == "" {
		dir = os.Getenv("MAYFLY_HOME")
	}
	if dir != "" {
		return Dir(dir), nil
	}
	base, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("%w; name a home with --home or MAYFLY_HOME", err)
	}
	return Dir(filepath.Join(base, "mayfly")), nil
}

func (d Dir) path(name string) string { return filepath.Join(string(d), name) }

// Key returns the home's key. If it has none, the error is [fs.ErrNotExist].
func (d Dir) Key() (crypto.Signer, error) { return d.readKey(identityFile) }

// EnsureKey returns the home's key, and first creates the key if there is none.
func (d Dir) EnsureKey() (crypto.Signer, error) { return d.ensureKey(identityFile) }

func (d Dir) readKey(name string) (crypto.Signer, error) {
	text, err := textfile.ReadFile(d.path(name), maxFile)
	if err != nil {
		return nil, err
	}
	key, err := pemkey.Decode(text)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; restore it, or start again in another home", d.path(name), err)
	}
	return key, nil
}

func (d Dir) ensureKey(name string) (crypto.Signer, error) {
	if key, err := d.readKey(name); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	key, err := pemkey.GenerateP256()
	if err != nil {
		return nil, err
	}
	text, err := pemkey.Encode(key)
	if err != nil {
		return nil, err
	}
	cert, err := Certificate(key)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, err
	}
	err = atomicfile.Create(d.path(name), append(text, pemkey.Certificates(cert)...), 0o600)
	if errors.Is(err, fs.ErrExist) {
		return d.readKey(name) // Another process created the key first.
	}
	return key, err
}

// Certificate returns a self-signed TLS client certificate for the key. The CA reads only the certificate's public key.
func Certificate(key crypto.Signer) ([]byte, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "Mayfly caller"},
		NotBefore:   time.Unix(0, 0),
		NotAfter:    time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	return x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
}

// Server returns the address and pins of the home's CA, or the zero Server if the home has none yet.
func (d Dir) Server() (s Server, err error) {
	text, err := textfile.ReadFile(d.path(serverFile), maxFile)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	if err != nil {
		return s, err
	}
	if err := json.Unmarshal(text, &s); err != nil {
		return s, fmt.Errorf("%s is damaged: %w; remove it, and run `mayfly keygen --address ADDRESS --pin PIN`",
			d.path(serverFile), err)
	}
	return s, nil
}

// SetServer stores the address and pins of the home's CA.
func (d Dir) SetServer(s Server) error {
	text, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(d.path(serverFile), append(text, '\n'), 0o600)
}

// ReplacePins stores the current pins if the home still has the old pins. It ignores errors,
// because a home that cannot be written keeps working until the CA retires its old root.
func (d Dir) ReplacePins(old, current []string) {
	if s, err := d.Server(); err == nil && slices.Equal(s.Pins, old) {
		s.Pins = current
		_ = d.SetServer(s)
	}
}
