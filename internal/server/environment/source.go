package environment

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/secret"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
)

// maxVersions is how many a KV engine keeps by default.
const maxVersions = 10

// A Source is where a secret is: in Vault if KV is set, and otherwise in a file or a variable.
type Source struct {
	secret.Source

	KV  *vault.KV
	Raw bool // the text itself is the HMAC key
}

func (s Source) String() string {
	if s.KV != nil {
		return s.KV.String()
	}
	return s.Source.String()
}

// A version is one value that a source has had.
type version struct {
	text   string
	label  string    // Vault's number, or a file's time
	since  time.Time // zero for a variable
	until  time.Time // zero for the latest
	secret webhook.Secret
}

func (v version) worksAt(now time.Time) bool { return v.until.IsZero() || now.Before(v.until) }

// held is what a source was last found to hold.
type held struct {
	versions []version // those that can be used, newest first
	problem  error
}

// A watched is a source that is read again and again.
type watched struct {
	Source

	isKey   bool // the environment's key, not a signing secret
	overlap time.Duration
	held    atomic.Pointer[held]
	used    atomic.Pointer[time.Time]
}

// refresh reads the source. It fails if that cannot be reached, and what it last held stands.
func (w *watched) refresh(ctx context.Context, kv *vault.Client) error {
	var (
		before = w.held.Load().versions
		found  []version
		err    error
	)
	if w.KV != nil {
		found, err = w.readVault(ctx, kv)
	} else {
		found, err = w.readLocal(before)
	}
	if errors.Is(err, vault.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		w.held.Store(&held{problem: err}) // Deleting a secret is one way to stop it.
		return nil
	} else if err != nil {
		w.held.Store(&held{before, err})
		return err
	}
	h := &held{}
	for i, v := range found {
		v.secret, err = w.parse(v.text)
		if i == 0 {
			h.problem = err
		}
		if err == nil && !slices.ContainsFunc(h.versions, func(newer version) bool { return newer.text == v.text }) {
			h.versions = append(h.versions, v)
		}
	}
	w.held.Store(h)
	return nil
}

// readVault goes by Vault's own times, so the overlap is the same on every
// server and after a restart. Deleting a version ends it, and all before it.
func (w *watched) readVault(ctx context.Context, kv *vault.Client) (found []version, _ error) {
	number, until := 0, time.Time{}
	for range maxVersions {
		v, err := kv.Read(ctx, *w.KV, number)
		switch {
		case errors.Is(err, vault.ErrNotFound) && number > 0:
			return found, nil
		case err != nil:
			return nil, err
		case number > 0 && found[len(found)-1].text == v.Text:
			found[len(found)-1].since = v.Created // Only another field changed.
		case number > 0 && (w.overlap == 0 || time.Now().After(until)):
			return found, nil
		default:
			found = append(found, version{text: v.Text, label: strconv.Itoa(v.Number), since: v.Created, until: until})
		}
		if number, until = v.Number-1, v.Created.Add(w.overlap); number < 1 {
			break
		}
	}
	return found, nil
}

// readLocal has only its memory for what a file held before.
func (w *watched) readLocal(before []version) ([]version, error) {
	text, err := w.Read()
	if err != nil {
		return nil, err
	}
	found, now := []version{{text: text}}, time.Now()
	if info, err := os.Stat(w.File); err == nil {
		found[0].since, found[0].label = info.ModTime(), info.ModTime().UTC().Format(time.RFC3339)
	}
	for _, v := range before {
		if v.until.IsZero() {
			v.until = now.Add(w.overlap)
		}
		if v.worksAt(now) && len(found) < maxVersions {
			found = append(found, v)
		}
	}
	return found, nil
}

func (w *watched) parse(text string) (s webhook.Secret, err error) {
	switch {
	case text == "":
		return s, fmt.Errorf("the field is missing or empty; store it with `vault kv patch -mount=%s %s %s=-`", w.KV.Mount, w.KV.Path, w.KV.Field)
	case w.isKey && strings.HasPrefix(text, "whsec_"):
		return s, errors.New("this is a signing secret (whsec_), with which the platform signs webhooks; give the environment's key, which starts with sk-ant-oat")
	case w.isKey && strings.HasPrefix(text, "sk-ant-api"):
		return s, errors.New("this is an API key, which opens the whole workspace; give the environment's own key, which starts with sk-ant-oat")
	case w.isKey && strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\'' }):
		return s, errors.New("the key has white space, quotes or other symbols in it; give it alone, on one line")
	case w.isKey:
		return s, nil
	case w.Raw && strings.HasPrefix(text, "whsec_"):
		return s, errors.New("a whsec_ secret is base64 of the key, not the key; remove raw: true")
	case w.Raw:
		return webhook.RawSecret(text)
	default:
		return webhook.ParseSecret(text)
	}
}
