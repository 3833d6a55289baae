package environment_test

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/secret"
	"github.com/mayfly-ca/mayfly/internal/server/environment"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func signingSecret(fill byte) string { return webhook.FormatSecret(bytes.Repeat([]byte{fill}, 32)) }

func inFile(t *testing.T, dir, name, text string) environment.Source {
	t.Helper()
	return environment.Source{Source: secret.Source{File: Write(t, dir, name, text)}}
}

// deliver has the environment verify a delivery that the secret signed at the given time.
func deliver(t *testing.T, e *environment.Environment, text string, at time.Time) (engine.SignedBy, error) {
	t.Helper()
	delivery := Must(Must(webhook.ParseSecret(text))(t).Sign("id", at, []byte("{}")))(t)
	return e.ForCA().Verify(t.Context(), delivery, at)
}

func TestANewSecretVerifiesAtOnceAndTheOldOneUntilTheOverlapEnds(t *testing.T) {
	dir := Dir(t)
	sources := []environment.Source{inFile(t, dir, "a", signingSecret(1)), inFile(t, dir, "b", signingSecret(2))}
	cfg := environment.Config{Secrets: sources, Overlap: time.Hour}
	e := Must(environment.Open(t.Context(), "prod", cfg, nil, nil))(t)

	Write(t, dir, "b", signingSecret(3))
	now := time.Now()
	Equal(t, "the signer of the new secret's delivery", Must(deliver(t, e, signingSecret(3), now))(t).Secret, 2)
	Equal(t, "the signer of the old secret's delivery", Must(deliver(t, e, signingSecret(2), now))(t).Secret, 2)
	_, err := deliver(t, e, signingSecret(2), now.Add(2*time.Hour))
	FailsWith(t, err, ca.WebhookForged)

	var uses []string
	for _, status := range e.Status() {
		uses = append(uses, status.Use)
	}
	Equal(t, "the entries of the status", strings.Join(uses, ", "), "secret 1, secret 2, secret 2")
	Equal(t, "the last use of the first secret", e.Status()[0].LastUsed, time.Time{})
	Equal(t, "the last use of the second secret", e.Status()[1].LastUsed, now)
}

func TestAnUnknownSignatureIsNotCalledForgedWhileASecretIsUnreadable(t *testing.T) {
	dir := Dir(t)
	source := inFile(t, dir, "secret", signingSecret(1))
	cfg := environment.Config{Secrets: []environment.Source{source}}
	e := Must(environment.Open(t.Context(), "prod", cfg, nil, nil))(t)

	Write(t, dir, "secret", "")
	_, err := deliver(t, e, signingSecret(2), time.Now())
	FailsWith(t, err, ca.KeysUnavailable)
	Must(deliver(t, e, signingSecret(1), time.Now()))(t)
	FailsWith(t, e.Warnings()[0], ca.SecretFailing, "environment prod", source.File, "is empty")

	Check(t, os.Remove(source.File))
	e.CheckHealth(t.Context())
	_, err = deliver(t, e, signingSecret(1), time.Now())
	FailsWith(t, err, ca.WebhookForged)
}

func TestAKeyThatThePlatformRefusesIsAWarningUntilItIsReplaced(t *testing.T) {
	dir := Dir(t)
	key := inFile(t, dir, "key", "sk-ant-oat01-wrong")
	cfg := environment.Config{
		Platform: &environment.Platform{URL: StartPlatform(t).URL, EnvironmentID: EnvironmentID, Key: key},
	}
	e := Must(environment.Open(t.Context(), "prod", cfg, nil, rate.NewLimiter(rate.Inf, 1)))(t)
	e.CheckHealth(t.Context())
	FailsWith(t, e.Status()[0].Problem, ca.PlatformUnavailable)
	FailsWith(t, e.Warnings()[0], ca.SecretFailing, "does not accept the environment's key")

	Write(t, dir, "key", EnvironmentKey)
	e.CheckHealth(t.Context())
	if warnings := e.Warnings(); len(warnings) > 0 {
		t.Errorf("with the right key, the warnings are %v", warnings)
	}
}

func TestASecretOfTheWrongSortIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		signingSecret(1):   "this is a signing secret",
		"sk-ant-api03-abc": "this is an API key",
		`"sk-ant-oat01-a"`: "quotes",
	} {
		cfg := environment.Config{Platform: &environment.Platform{Key: inFile(t, Dir(t), "key", text)}}
		_, err := environment.Open(t.Context(), "prod", cfg, nil, nil)
		Fails(t, err, "environment prod, the file", want)
	}
	_, err := environment.Source{Raw: true}.ParseSigningSecret(signingSecret(1))
	Fails(t, err, "remove raw: true")
}
