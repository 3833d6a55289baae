package reload

import (
	"context"
	"errors"
	"os"
	"strconv"
	"time"

	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/secret"
)

// maxVersions is how many versions are kept, and is also the default of Vault's KV engine.
const maxVersions = 10

// A Source says where a secret is: in Vault if KV is set, and otherwise in a file or a variable.
type Source struct {
	Local secret.Source
	KV    *vault.KV
}

func (s Source) String() string {
	if s.KV != nil {
		return s.KV.String()
	}
	return s.Local.String()
}

// read returns the text of the current version, followed by the versions that are within their overlap.
func (s *Secret[T]) read(ctx context.Context, previous []Version[T]) ([]Version[T], error) {
	if s.cfg.Source.KV != nil {
		return s.readVault(ctx)
	}
	return s.readLocal(previous)
}

// readVault measures the overlap from Vault's own timestamps, so that it is the same on every replica and after a
// restart. Deleting a version in Vault stops that version and all earlier ones.
func (s *Secret[T]) readVault(ctx context.Context) ([]Version[T], error) {
	kv := *s.cfg.Source.KV
	newer, err := s.cfg.Vault.Read(ctx, kv, 0)
	if err != nil {
		return nil, err
	}
	found := []Version[T]{{text: newer.Text, Label: strconv.Itoa(newer.Number), Since: newer.Created}}
	for reads := 1; reads < maxVersions && newer.Number > 1; reads++ {
		older, err := s.cfg.Vault.Read(ctx, kv, newer.Number-1)
		until := newer.Created.Add(s.cfg.Overlap)
		switch {
		case errors.Is(err, vault.ErrNotFound):
			return found, nil
		case err != nil:
			return nil, err
		case older.Text == newer.Text:
			found[len(found)-1].Since = older.Created // Only another field of the Vault secret changed.
		case s.cfg.Overlap == 0 || time.Now().After(until):
			return found, nil
		default:
			label := strconv.Itoa(older.Number)
			found = append(found, Version[T]{text: older.Text, Label: label, Since: older.Created, Until: until})
		}
		newer = older
	}
	return found, nil
}

// readLocal takes the replaced versions from memory, because a file or a variable has no history.
func (s *Secret[T]) readLocal(previous []Version[T]) ([]Version[T], error) {
	source := s.cfg.Source.Local
	text, err := source.Read()
	if err != nil {
		return nil, err
	}
	current := Version[T]{text: text}
	if info, err := os.Stat(source.File); err == nil {
		current.Since = info.ModTime()
		current.Label = info.ModTime().UTC().Format(time.RFC3339)
	}
	found := []Version[T]{current}
	now := time.Now()
	for _, v := range previous {
		if v.Until.IsZero() {
			v.Until = now.Add(s.cfg.Overlap)
		}
		if v.ValidAt(now) && len(found) < maxVersions {
			found = append(found, v)
		}
	}
	return found, nil
}
