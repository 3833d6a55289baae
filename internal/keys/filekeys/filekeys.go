// Package filekeys keeps root keys as files in a private folder, for a
// deployment that has no Vault.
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
	"sync"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/keys"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
)

// A Folder is a [ca.Holder].
type Folder struct {
	dir    string
	loaded sync.Map // name → crypto.Signer
}

// Open returns the keys in dir, which it creates if need be, and which only its
// owner may be able to enter.
func Open(dir string) (*Folder, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	f := &Folder{dir: dir}
	return f, f.private()
}

func (f *Folder) private() error {
	info, err := os.Stat(f.dir)
	if err != nil {
		return unavailable(err)
	}
	if info.Mode().Perm()&0o077 != 0 {
		return ca.Errorf(ca.RootUnsafe, "other users can open the key folder (mode %04o)", info.Mode().Perm()).
			WithHint("an operator must `chmod 700` it").WithCause(fmt.Errorf("the folder is %s", f.dir))
	}
	return nil
}

func (f *Folder) String() string { return "files in " + f.dir }

// Warning implements [ca.Holder].
func (f *Folder) Warning() error { return nil }

// Create implements [ca.Holder].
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
		return pki.Key{}, unavailable(err)
	}
	return pki.Key{Name: name, Version: 1, Public: key.Public()}, nil
}

// Check implements [ca.Holder]. It reads the file again, so that one that
// went missing is noticed before the next restart.
func (f *Folder) Check(_ context.Context, key pki.Key) error {
	_, err := f.load(key)
	if err != nil {
		return err
	}
	return f.private()
}

// Sign implements [ca.Holder].
func (f *Folder) Sign(_ context.Context, key pki.Key, message []byte) ([]byte, error) {
	cached, _ := f.loaded.Load(key.Name)
	signer, ok := cached.(crypto.Signer)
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

const markFile = "checkpoint.json"

// ReadWitness implements [ca.Holder].
func (f *Folder) ReadWitness(context.Context) ([]byte, error) {
	text, err := os.ReadFile(filepath.Join(f.dir, markFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, unavailable(err)
	}
	// A first start that failed leaves keys too, but none of a destination.
	if roots, _ := fs.Glob(os.DirFS(f.dir), string(rotation.ForClients)+"-*.pem"); text == nil && roots != nil {
		return []byte("{}"), nil
	}
	return text, nil
}

// WriteWitness implements [ca.Holder].
func (f *Folder) WriteWitness(_ context.Context, mark []byte) error {
	if err := atomicfile.Write(filepath.Join(f.dir, markFile), mark, 0o600); err != nil {
		return ca.Errorf(ca.KeysUnavailable, "the CA cannot leave its checkpoint in the key folder, so a restored backup might go unnoticed").
			WithHint("an operator must make room there").WithCause(err)
	}
	return nil
}

func (f *Folder) load(key pki.Key) (crypto.Signer, error) {
	path := f.path(key.Name)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing(err)
	}
	if err != nil {
		return nil, unavailable(err)
	}
	signer, err := pemkey.Decode(text)
	if err == nil && !pemkey.Same(signer.Public(), key.Public) {
		err = errors.New("it is not the key that the database names")
	}
	if err != nil {
		return nil, missing(fmt.Errorf("%s: %w", path, err))
	}
	f.loaded.Store(key.Name, signer)
	return signer, nil
}

func (f *Folder) path(name string) string { return filepath.Join(f.dir, name+".pem") }

// missing is for a file that is gone, or no longer holds its key.
func missing(cause error) error {
	return ca.Errorf(ca.KeysUnavailable, "the key folder does not have the key").
		WithHint("an operator must restore the folder that belongs to this database; " + keys.ReplaceHint).
		WithCause(fmt.Errorf("%w: %w", keys.ErrMissing, cause))
}

func unavailable(cause error) error {
	return ca.Errorf(ca.KeysUnavailable, "the CA cannot use a file of its key folder").
		WithHint("an operator must restore the folder that belongs to this database").WithCause(cause)
}
