package webhook_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A secret whose base64 differs between the alphabets, and a delivery that it signed.
const urlSafe = "whsec_-_-_-_-_-_-_-_-_-_-_-_-_-_-_-_-_-_-_-_-_AQI="

var (
	genuine = engine.Delivery{
		ID:        "whe_1",
		Timestamp: "1700000000",
		Signature: "v1,tNd0R2PDmycHHmQkfz0VextpUlqRnn2wpYh0tK0Vk/s=",
		Body:      []byte("{}"),
	}
	sent = time.Unix(1700000000, 0)
)

func secrets(t TB, text string) webhook.Secrets {
	return webhook.Secrets{Must(webhook.ParseSecret(text))(t)}
}

func TestASecretInEitherAlphabetPaddedOrNot(t *testing.T) {
	standard := "whsec_" + strings.NewReplacer("-", "+", "_", "/").Replace(urlSafe[6:])
	for _, text := range []string{
		urlSafe, standard, strings.TrimRight(urlSafe, "="), strings.TrimRight(standard, "="), " " + standard + "\r\n",
	} {
		Must(secrets(t, text).Verify(genuine, sent))(t)
	}
}

func TestAMistakenSecretIsNamed(t *testing.T) {
	long := strings.Repeat("QUJD", 8) // 24 bytes, the least.
	secrets(t, "whsec_"+long)
	for _, c := range [][2]string{
		{"", "empty"},
		{"whsec_", "empty"},
		{"whsec_" + long[4:], "too short: 21 bytes"},
		{"whsec_" + long + long + long, "too long: 72 bytes"},
		{"whsec_" + long + "!!!!", "not base64"},
		{"whsec_" + long + "+-AA", "not base64"},
		{"whsec_" + long + "QR", "not base64"}, // Cut short, with bits left over.
		{"whsec_" + long + "\nwhsec_" + long, "white space"},
		{`"whsec_` + long + `"`, "quotes"},
		{"SECRET=whsec_" + long, "does not start with whsec_"},
		{long, "does not start with whsec_"},
		{"sk-ant-oat01-" + long, "environment key"},
		{"whsec_sk-ant-oat01-" + long, "raw: true"},
		{"whsk_" + long, "private key"},
		{"whpk_" + long, "32 bytes of an Ed25519"},
		{"whpk_" + strings.Repeat("A", 43), "32 bytes of an Ed25519"}, // Anyone can sign for this one.
	} {
		_, err := webhook.ParseSecret(c[0])
		Fails(t, err, c[1])
		if strings.Contains(err.Error(), "QUJD") {
			t.Errorf("the error quotes the secret: %v", err)
		}
	}
}

func TestV1aAndRawKeys(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	Check(t, err)
	s, d := secrets(t, "whpk_"+base64.StdEncoding.EncodeToString(public)), genuine
	signature := base64.StdEncoding.EncodeToString(ed25519.Sign(private, []byte("whe_1.1700000000.{}")))
	for header, want := range map[string]ca.Reason{
		"v1a," + signature: "",
		genuine.Signature + " v1a,AAAA v1a," + signature: "",
		"v1," + signature:                       ca.WebhookForged,
		signature:                               ca.WebhookForged,
		"v1a,":                                  ca.WebhookForged,
		"v1a," + signature[4:]:                  ca.WebhookForged,
		strings.Repeat("v1a,"+signature+" ", 5): ca.WebhookMalformed,
		// The public key is no HMAC key.
		Must(Must(standardwebhooks.NewWebhookRaw(public))(t).Sign(d.ID, sent, d.Body))(t): ca.WebhookForged,
	} {
		d.Signature = header
		_, err := s.Verify(d, sent)
		Equal(t, header, ca.ReasonOf(err), want)
	}
	d.Signature, d.Body = "v1a,"+signature, []byte("{ }")
	_, err = s.Verify(d, sent)
	FailsWith(t, err, ca.WebhookForged)

	const key = "sk-ant-oat01-made-up-for-this-test"
	d.Signature = Must(Must(standardwebhooks.NewWebhookRaw([]byte(key)))(t).Sign(d.ID, sent, d.Body))(t)
	Must(webhook.Secrets{Must(webhook.RawSecret(key + "\r\n"))(t)}.Verify(d, sent))(t)
	_, err = webhook.RawSecret("short")
	Fails(t, err, "too short")
}

func TestVerify(t *testing.T) {
	s, mac := secrets(t, urlSafe), genuine.Signature[3:]
	for name, c := range map[string]struct {
		change func(*engine.Delivery)
		age    time.Duration
		want   ca.Reason
	}{
		"at the limit":        {age: 5 * time.Minute},
		"ahead, at the limit": {age: -5 * time.Minute},
		"too old":             {age: 5*time.Minute + time.Second, want: ca.WebhookStale},
		"too far ahead":       {age: -5*time.Minute - time.Second, want: ca.WebhookStale},
		"one of several": {
			change: func(d *engine.Delivery) { d.Signature = "v1a,AAAA v1,AAAA " + d.Signature },
		},
		"old and forged": {
			change: func(d *engine.Delivery) { d.Body = nil },
			age:    time.Hour,
			want:   ca.WebhookForged,
		},
		"an empty signature": {
			change: func(d *engine.Delivery) { d.Signature = "v1," },
			want:   ca.WebhookForged,
		},
		"a cut signature": {
			change: func(d *engine.Delivery) { d.Signature = "v1," + mac[:20] },
			want:   ca.WebhookForged,
		},
		"another version": {
			change: func(d *engine.Delivery) { d.Signature = "v2," + mac },
			want:   ca.WebhookForged,
		},
		"another id": {
			change: func(d *engine.Delivery) { d.ID = "whe_2" },
			want:   ca.WebhookForged,
		},
		"another time": {
			change: func(d *engine.Delivery) { d.Timestamp = "1700000001" },
			want:   ca.WebhookForged,
		},
		"no signature": {
			change: func(d *engine.Delivery) { d.Signature = "" },
			want:   ca.WebhookMalformed,
		},
		"no id": {
			change: func(d *engine.Delivery) { d.ID = "" },
			want:   ca.WebhookMalformed,
		},
		"a dot in the id": {
			change: func(d *engine.Delivery) { d.ID = "whe.1" },
			want:   ca.WebhookMalformed,
		},
		"a respelt timestamp": {
			change: func(d *engine.Delivery) { d.Timestamp = "+1700000000" },
			want:   ca.WebhookMalformed,
		},
		"an endless timestamp": {
			change: func(d *engine.Delivery) { d.Timestamp = "9223372036854775807" },
			want:   ca.WebhookMalformed,
		},
	} {
		d := genuine
		if c.change != nil {
			c.change(&d)
		}
		_, err := s.Verify(d, sent.Add(c.age))
		Equal(t, name, ca.ReasonOf(err), c.want)
	}
	_, err := webhook.Secrets{}.Verify(genuine, sent)
	FailsWith(t, err, ca.WebhookForged)
}

func FuzzVerify(f *testing.F) {
	f.Add(urlSafe, genuine.ID, genuine.Timestamp, genuine.Signature, genuine.Body)
	s := secrets(f, urlSafe)
	f.Fuzz(func(t *testing.T, secret, id, timestamp, signature string, body []byte) {
		if parsed, err := webhook.ParseSecret(secret); err == nil && !strings.Contains(secret, "whpk_") {
			Must(webhook.Secrets{parsed}.Verify(Must(parsed.Sign("id", sent, body))(t), sent))(t)
		}
		_, err := s.Verify(engine.Delivery{ID: id, Timestamp: timestamp, Signature: signature, Body: body}, sent)
		altered := id != genuine.ID || timestamp != genuine.Timestamp || string(body) != "{}"
		if err == nil && altered {
			t.Fatalf("an altered delivery was verified: id %q, timestamp %q, body %q", id, timestamp, body)
		}
		if err != nil && !ca.ReasonOf(err).Refusal() {
			t.Fatalf("got %v, want a refusal", err)
		}
	})
}
