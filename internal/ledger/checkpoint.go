package ledger

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// A Checkpoint is the Merkle root of the ledger's first Size records.
type Checkpoint struct {
	Size int64
	Root tlog.Hash
}

// Signed is a checkpoint as a signed note, in the form of c2sp.org/tlog-checkpoint.
type Signed struct {
	Size int64
	Note string
}

// A Key verifies one ledger's checkpoints. The key's name is the first line of each checkpoint.
type Key struct {
	verifier note.Verifier
	text     string
}

// NewKey returns the Key with this name and public key.
func NewKey(name string, public ed25519.PublicKey) (*Key, error) {
	text, err := note.NewEd25519VerifierKey(name, public)
	if err != nil {
		return nil, err
	}
	return ParseKey(text)
}

// ParseKey reads what [Key.String] wrote.
func ParseKey(text string) (*Key, error) {
	verifier, err := note.NewVerifier(text)
	if err != nil {
		return nil, errors.New("this is not a ledger's key, which starts with mayfly/ledger-")
	}
	return &Key{verifier: verifier, text: text}, nil
}

func (k *Key) String() string { return k.text }

// Equal reports whether other, which may be nil, is the same key.
func (k *Key) Equal(other *Key) bool { return other != nil && k.text == other.text }

// MarshalText implements [encoding.TextMarshaler].
func (k *Key) MarshalText() ([]byte, error) { return []byte(k.text), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (k *Key) UnmarshalText(text []byte) error {
	parsed, err := ParseKey(string(text))
	if err == nil {
		*k = *parsed
	}
	return err
}

// A SignFunc signs with the private half of a Key.
type SignFunc func(message []byte) ([]byte, error)

type signer struct {
	note.Verifier

	sign SignFunc
}

func (s signer) Sign(message []byte) ([]byte, error) { return s.sign(message) }

// Sign signs a checkpoint.
func (k *Key) Sign(c Checkpoint, sign SignFunc) (Signed, error) {
	text, err := k.signAs(k.verifier.Name(), c, sign)
	return Signed{Size: c.Size, Note: text}, err
}

// signAs signs a checkpoint with origin as its first line. The origin says what the signature is for.
func (k *Key) signAs(origin string, c Checkpoint, sign SignFunc) (string, error) {
	body := fmt.Sprintf("%s\n%d\n%s\n", origin, c.Size, c.Root)
	text, err := note.Sign(&note.Note{Text: body}, signer{k.verifier, sign})
	return string(text), err
}

// Open verifies that k signed a checkpoint, and returns it. It accepts line endings that an editor has changed.
func (k *Key) Open(text string) (Checkpoint, error) { return k.openAs(k.verifier.Name(), text) }

// openAs verifies what [Key.signAs] signed with the same origin.
func (k *Key) openAs(origin, text string) (c Checkpoint, err error) {
	text = strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n")) + "\n"
	n, err := note.Open([]byte(text), note.VerifierList(k.verifier))
	if err != nil {
		return c, errors.New("it was changed, or is not signed by this ledger's key")
	}
	lines := strings.Split(n.Text, "\n")
	if len(lines) != 4 || lines[0] != origin {
		return c, errors.New("it was signed for something else")
	}
	if c.Size, err = strconv.ParseInt(lines[1], 10, 63); err != nil {
		return c, err
	}
	c.Root, err = tlog.ParseHash(lines[2])
	return c, err
}

// SizeOf returns the size that a signed checkpoint claims. It does not verify the signature.
func SizeOf(text string) (int64, error) {
	if words := strings.Fields(text); len(words) > 3 {
		if size, err := strconv.ParseInt(words[1], 10, 63); err == nil && size > 0 {
			return size, nil
		}
	}
	return 0, errors.New("this is not a checkpoint; give a file that `mayfly audit checkpoint` wrote")
}
