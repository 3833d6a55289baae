package ledger

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

// A RetiredKey is an earlier key of a ledger. It signed the checkpoints of up to LastSize records.
type RetiredKey struct {
	Key      *Key  `json:"key"`
	LastSize int64 `json:"last_size"`
}

// Keys are all the keys that a ledger has had.
//
// A key is retired because it was lost or could have been copied, so it does not sign its successor. The current key
// vouches for the retired keys, and never the reverse.
type Keys struct {
	Current *Key
	Retired []RetiredKey // oldest first
}

// Open verifies a signed checkpoint with the key that was in use at the checkpoint's size, and returns the checkpoint.
func (k Keys) Open(text string) (Checkpoint, error) {
	size, _ := SizeOf(text)
	return k.at(size).Open(text)
}

// at returns the key that was in use when the ledger had size records.
func (k Keys) at(size int64) *Key {
	for _, retired := range k.Retired {
		if size <= retired.LastSize {
			return retired.Key
		}
	}
	return k.Current
}

// A KeyChange is the replacement of a ledger's key.
type KeyChange struct {
	After int64 `json:"after"` // the last record that the old key signed
	From  *Key  `json:"from"`
	To    *Key  `json:"to"`
}

func (c KeyChange) String() string {
	return fmt.Sprintf("key changed after record %d, from %s to %s", c.After, c.From, c.To)
}

func (k Keys) changes() []KeyChange {
	var changes []KeyChange
	for i, retired := range k.Retired {
		next := k.Current
		if i+1 < len(k.Retired) {
			next = k.Retired[i+1].Key
		}
		changes = append(changes, KeyChange{After: retired.LastSize, From: retired.Key, To: next})
	}
	return changes
}

// An ExportKey is a key in memory that signs the manifests of exports while the ledger's key cannot be reached. The
// ledger's key has certified it for that purpose only, so it cannot sign a checkpoint.
type ExportKey struct {
	key         *Key
	sign        SignFunc
	certificate string
}

func (k *Key) exportKeyOrigin() string { return k.verifier.Name() + "/export-key" }

// NewExportKey makes an export key, and certifies it with k.
func (k *Key) NewExportKey(sign SignFunc) (*ExportKey, error) {
	private, public, err := note.GenerateKey(rand.Reader, k.exportKeyOrigin())
	if err != nil {
		return nil, err
	}
	key, err := ParseKey(public)
	if err != nil {
		return nil, err
	}
	own, err := note.NewSigner(private)
	if err != nil {
		return nil, err
	}
	text := k.exportKeyOrigin() + "\n" + public + "\n"
	certificate, err := note.Sign(&note.Note{Text: text}, signer{k.verifier, sign})
	if err != nil {
		return nil, err
	}
	return &ExportKey{key: key, sign: own.Sign, certificate: string(certificate)}, nil
}

// openExportKey verifies that k signed the certificate of an export key, and returns the export key.
func (k *Key) openExportKey(certificate string) (*Key, error) {
	n, err := note.Open([]byte(certificate), note.VerifierList(k.verifier))
	if err != nil {
		return nil, errors.New("its export key is not certified by this ledger's key")
	}
	origin, public, _ := strings.Cut(strings.TrimSpace(n.Text), "\n")
	if origin != k.exportKeyOrigin() {
		return nil, errors.New("its export key's certificate was signed for something else")
	}
	return ParseKey(public)
}
