package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spiffe/go-spiffe/v2/bundle/jwtbundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A web calls a deployment's HTTPS listener, and follows no redirect.
type web struct {
	url       string
	transport *http.Transport
}

type reply struct {
	status int
	header http.Header
	body   string
}

// web presents a certificate and key from files, if given.
func (d *deployment) web(t *testing.T, files ...string) web {
	t.Helper()
	w := web{d.url, &http.Transport{TLSClientConfig: d.tlsConfig(t, files...)}}
	t.Cleanup(w.transport.CloseIdleConnections)
	return w
}

func (w web) do(t *testing.T, method, path string, header http.Header, body []byte) reply {
	t.Helper()
	req := Must(http.NewRequestWithContext(t.Context(), method, w.url+path, bytes.NewReader(body)))(t)
	if header != nil {
		req.Header = header
	}
	resp, err := w.transport.RoundTrip(req)
	Check(t, err)
	defer resp.Body.Close()
	return reply{resp.StatusCode, resp.Header, string(Must(io.ReadAll(resp.Body))(t))}
}

// call makes a call as JSON, with more headers given as name and value in turn.
func (w web) call(t *testing.T, method string, req proto.Message, headers ...string) reply {
	t.Helper()
	header := http.Header{"Content-Type": {"application/json"}}
	for i := 0; i < len(headers); i += 2 {
		header.Add(headers[i], headers[i+1])
	}
	return w.do(t, http.MethodPost, "/v1/"+method, header, Must(protojson.Marshal(req))(t))
}

// post makes a delivery as the platform would.
func (w web) post(t *testing.T, path string, d *pb.VerifyWebhookRequest) reply {
	t.Helper()
	return w.do(t, http.MethodPost, path, http.Header{
		"Webhook-Id": {d.GetId()}, "Webhook-Timestamp": {d.GetTimestamp()}, "Webhook-Signature": {d.GetSignature()},
	}, d.GetBody())
}

func (r reply) is(t *testing.T, status int, phrases ...string) reply {
	t.Helper()
	Equal(t, "the status of "+r.body, r.status, status)
	Contains(t, r.body, phrases...)
	return r
}

func (r reply) reason(t *testing.T) ca.Reason {
	t.Helper()
	reason := decode[struct {
		Error struct{ Reason ca.Reason }
	}](t, r.body).Error.Reason
	Equal(t, "the status says that it succeeded", r.status == http.StatusOK, reason == "")
	return reason
}

func TestJSONFromCurl(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	roots := Write(t, Dir(t), "ca.pem", d.run(t, "trust", "--ca").ok(t))
	curl := func(method, body string, flags ...string) string {
		return Must(Run(Command(Program(t, "curl"), append(flags, "-s", "--noproxy", "*", "--cacert", roots, "-H",
			"Content-Type: application/json", "-d", body, d.url+"/v1/"+method)...)))(t)
	}
	Contains(t, curl("StartSession", "\ufeff{\"agent\": \"bot\", \"ttl\": \"60s\"}\r\n", "--cert", d.identity()),
		"mftok_", `"token_expires_at"`)
	bearer := "@" + Write(t, Dir(t), "header", "Authorization: Bearer "+d.run(t, "bearer").ok(t))
	Contains(t, curl("GetStatus", "", "-H", bearer), `"operator"`)
	Contains(t, curl("GetStatus", "", "-H", bearer), "BEARER_REPLAYED")

	w, json := d.web(t, d.identity()), http.Header{"Content-Type": {"application/json; charset=utf-8"}}
	w.do(t, http.MethodPost, "/v1/StartSession", json, []byte(`{"agnet": "bot"}`)).is(t, 400, `unknown field \"agnet\"`)
	badBody := w.do(t, http.MethodPost, "/v1/VerifyWebhook", json, []byte(`{"body": "hunter2!"}`))
	lacks(t, "the error", badBody.is(t, 400, "field body", "base64").body, "hunter2")
	w.do(t, http.MethodPost, "/v1/StartSession", json, bytes.Repeat([]byte("["), 1<<20)).is(t, 400, "BAD_REQUEST")
	w.do(t, http.MethodPost, "/v1/StartSession", http.Header{"Content-Type": {"text/plain"}},
		[]byte(`{"agent": "bot"}`)).is(t, 415)
	w.do(t, http.MethodPost, "/v1/startSession", json, nil).is(t, 404, "StartSession")
	w.do(t, http.MethodPost, "/v1/Follow", json, nil).is(t, 404)
	w.do(t, http.MethodGet, "/v1/GetStatus", nil, nil).is(t, 405)
	w.do(t, http.MethodGet, "/", nil, nil).is(t, 404)
	w.call(t, "Issue", &pb.IssueRequest{}).is(t, 403, "FORBIDDEN")
	Contains(t, w.call(t, "GetStatus", &pb.GetStatusRequest{}).header.Get("Mayfly-Pins"), "sha256:")
}

func TestAPublicCertificateIsReloaded(t *testing.T) {
	t.Parallel()
	d := initFiles(t)
	first := d.usePublicCertificate(t)
	d.serve(t).apply(t, simplePolicy(t))
	serves := func(roots *x509.CertPool) error {
		conn, err := (&tls.Dialer{Config: &tls.Config{RootCAs: roots}}).
			DialContext(t.Context(), "tcp", strings.TrimPrefix(d.url, "https://"))
		if err != nil {
			return err
		}
		return conn.Close()
	}
	Check(t, serves(first.Roots))

	second := NewServerCert(t, Dir(t))
	Write(t, d.dir, "server.key", Read(t, second.KeyFile))
	Eventually(t, "the warning", func() error {
		if !strings.Contains(d.run(t, "status").ok(t), "does not match") {
			return errors.New("there is none")
		}
		return nil
	})
	Check(t, serves(first.Roots))
	Write(t, d.dir, "server.pem", Read(t, second.CertFile))
	Eventually(t, "the new certificate", func() error { return serves(second.Roots) })
}

func (d *deployment) usePublicCertificate(t *testing.T) ServerCert {
	t.Helper()
	d.edit(t, "# cert: public.pem", "cert: server.pem")
	d.edit(t, "# key: public.key", "key: server.key")
	return NewServerCert(t, d.dir)
}

const crmPolicy = `
destinations:
  crm: {kind: jwt, audience: "https://crm.acme.example", fetched: true, jwks_cache: 2s}
  api: {kind: x509}
agents: {bot: {platform_ids: [agent_1]}}
grants: [{name: all, who: [bot], what: [crm, api], how: {ttl: 10s}}]
`

// spiffeID has go-spiffe validate a token, with the keys that discovery leads to from its issuer.
func (w web) spiffeID(t *testing.T, issuer, token string) (string, error) {
	t.Helper()
	found := decode[struct {
		Issuer string
		JWKS   string `json:"jwks_uri"`
	}](t, w.do(t, http.MethodGet, strings.TrimPrefix(issuer, w.url)+"/.well-known/openid-configuration", nil, nil).
		is(t, 200).body)
	Equal(t, "the issuer", found.Issuer, issuer)
	keys := w.do(t, http.MethodGet, strings.TrimPrefix(found.JWKS, w.url), nil, nil).is(t, 200)
	Equal(t, "Cache-Control", keys.header.Get("Cache-Control"), "public, max-age=2")
	bundle := Must(jwtbundle.Parse(spiffeid.RequireTrustDomainFromString("acme.example"), []byte(keys.body)))(t)
	svid, err := jwtsvid.ParseAndValidate(token, bundle, []string{"https://crm.acme.example"})
	if err != nil {
		return "", err
	}
	Equal[any](t, "iss", svid.Claims["iss"], issuer)
	return svid.ID.String(), nil
}

func (d *deployment) issuerOf(t *testing.T, destination string) string {
	t.Helper()
	return decode[struct{ Issuer string }](t, d.run(t, "trust", destination, "--json").ok(t)).Issuer
}

func TestGoSpiffeAcceptsJWTsThroughARotation(t *testing.T) {
	t.Parallel()
	d := initVault(t, StartVault(t, false), nil).serve(t).apply(t, crmPolicy)
	bot, id := d.agent(t, "bot")
	w, issuer := d.web(t), d.issuerOf(t, "crm")
	old := Read(t, bot.issue(t, "crm"), "token")
	Equal(t, "the id", Must(w.spiffeID(t, issuer, old))(t), "spiffe://acme.example/agent/bot/session/"+id)
	w.call(t, "GetStatus", &pb.GetStatusRequest{}, "Authorization", "Bearer "+old).is(t, 401, "BEARER_INVALID")
	w.do(t, http.MethodGet, "/jwt/crm/jwks.json", nil, nil).is(t, 404)
	d.run(t, "guard", "add", "crm", "--host", "a").exits(t, 1, "fetch the JWKS")

	d.run(t, "rotate", "crm").exits(t, 0, "cached a JWKS", "generation 2 is active")
	Must(w.spiffeID(t, issuer, Must(bot.client(t).TokenSource("crm")(t.Context()))(t)))(t)
	_, err := w.spiffeID(t, issuer, old)
	Fails(t, err, "no JWT authority")
	Equal(t, "files", len(Must(filepath.Glob(bot.issue(t, "crm")+"/[a-z]*"))(t)), 1)
}
