// Package filekeys keeps root keys as files in a private folder, for a deployment that has no Vault. Each key is in
// NAME.pem. Start at [Open].
package filekeys

import (
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/keys"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	"github.com/mayfly-ca/mayfly/internal/plumbing/syncmap"
)

// A Folder is a [keys.Holder] and a [keys.WitnessStore].
type Folder struct {
	dir    string
	loaded syncmap.Map[string, crypto.Signer] // by the key's name
}

// Open returns the key folder at dir, and creates it if necessary. It fails if anyone but the owner has access to it.
func Open(dir string) (*Folder, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	f := &Folder{dir: dir}
	return f, f.checkPrivate()
}

func (f *Folder) checkPrivate() error {
	info, err := os.Stat(f.dir)
	if err != nil {
		return errUnavailable(err)
	}
	if info.Mode().Perm()&0o077 != 0 {
		return ca.Errorf(ca.RootUnsafe, "other users can open the key folder (mode %04o)", info.Mode().Perm()).
			WithHint("an operator must `chmod 700` it").WithCause(fmt.Errorf("the folder is %s", f.dir))
	}
	return nil
}

func (f *Folder) String() string { return "files in " + f.dir }

// Warning implements [keys.Holder].
func (f *Folder) Warning() error { return nil }

// Create implements [keys.Holder].
func (f *Folder) Create(_ context.Context, name string, alg pki.Algorithm) (pki.Key, error) {
	generate := pemkey.GenerateP256
	if alg == pki.Ed25519 {
		generate = pemkey.GenerateEd25519
	}
	key, err := generate()
	if err != nil {
		return pki.Key{}, err
	}
	text, err := pemkey.Encode(key)
	if err != nil {
		return pki.Key{}, err
	}
	if err := atomicfile.Create(f.path(name), text, 0o600); err != nil {
		return pki.Key{}, errUnavailable(err)
	}
	return pki.Key{Name: name, Version: 1, Public: key.Public()}, nil
}

// Check implements [keys.Holder]. It reads the key's file again, so that a file that has gone missing is noticed before
// the next restart.
func (f *Folder) Check(_ context.Context, key pki.Key) error {
	_, err := f.load(key)
	if err != nil {
		return err
	}
	return f.checkPrivate()
}

// Sign implements [keys.Holder].
func (f *Folder) Sign(_ context.Context, key pki.Key, message []byte) ([]byte, error) {
	signer, ok := f.loaded.Load(key.Name)
	if !ok {
		var err error
		if signer, err = f.load(key); err != nil {
			return nil, err
		}
	}
	hash := crypto.SHA256
	if _, ok := signer.(ed25519.PrivateKey); ok {
		hash = 0
	}
	return signer.Sign(rand.Reader, message, hash)
}

// witnessFile holds the stored checkpoint.
const witnessFile = "checkpoint.json"

// ReadWitness implements [keys.WitnessStore].
func (f *Folder) ReadWitness(context.Context) ([]byte, error) {
	text, err := os.ReadFile(filepath.Join(f.dir, witnessFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errUnavailable(err)
	}
	if text != nil {
		return text, nil
	}
	// A destination's root shows that a deployment has used this folder. Other keys may be from a failed first start.
	if roots, _ := fs.Glob(os.DirFS(f.dir), string(rotation.ForClients)+"-*.pem"); roots != nil {
		return []byte("{}"), nil
	}
	return nil, nil
}

// WriteWitness implements [keys.WitnessStore].
func (f *Folder) WriteWitness(_ context.Context, witness []byte) error {
	if err := atomicfile.Write(filepath.Join(f.dir, witnessFile), witness, 0o600); err != nil {
		return ca.Errorf(ca.KeysUnavailable,
			"the CA cannot store its checkpoint in the key folder, so a restored backup might go unnoticed").
			WithHint("an operator must make room there").
			WithCause(err)
	}
	return nil
}

// load reads a key's file, checks that it holds the expected key, and caches the signer.
func (f *Folder) load(key pki.Key) (crypto.Signer, error) {
	path := f.path(key.Name)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errMissing(err)
	}
	if err != nil {
		return nil, errUnavailable(err)
	}
	signer, err := pemkey.Decode(text)
	if err == nil && !pemkey.Same(signer.Public(), key.Public) {
		err = errors.New("it is not the key that the database names")
	}
	if err != nil {
		return nil, errMissing(fmt.Errorf("%s: %w", path, err))
	}
	f.loaded.Store(key.Name, signer)
	return signer, nil
}

func (f *Folder) path(name string) string { return filepath.Join(f.dir, name+".pem") }

// errMissing is the error for a key whose file is gone, or holds something else.
func errMissing(cause error) error {
	return ca.Errorf(ca.KeysUnavailable, "the key folder does not have the key").
		WithHint("an operator must restore the folder that belongs to this database; " + keys.ReplaceHint).
		WithCause(fmt.Errorf("%w: %w", keys.ErrMissing, cause))
}

func errUnavailable(cause error) error {
	return ca.Errorf(ca.KeysUnavailable, "the CA cannot use a file of its key folder").
		WithHint("an operator must restore the folder that belongs to this database").WithCause(cause)
}
