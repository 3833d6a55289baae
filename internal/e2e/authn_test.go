package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"google.golang.org/grpc/metadata"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// withIssuer has a deployment know the issuer "corp", whose group "pki" are operators.
func (d *deployment) withIssuer(t *testing.T) *Issuer {
	t.Helper()
	issuer := StartIssuer(t)
	d.edit(t, "operators:", "operators:\n  team: {issuer: corp, claims: {groups: pki}}")
	d.configure(t, fmt.Sprintf("issuers: {corp: {url: %q, audience: mayfly, ca_cert: %q}}", issuer.URL, issuer.CACert))
	return issuer
}

const podsPolicy = `
destinations: {api: {kind: x509}}
agents:
  bot:
    workloads: [{issuer: corp, claims: {sub: bot}, instance: /kubernetes.io/pod/uid}]
grants: [{name: all, who: [bot], what: [api]}]
`

func podClaims(uid string) Claims {
	return Claims{"sub": "bot", "jti": rand.Text(), "kubernetes.io": Claims{"pod": Claims{"uid": uid}}}
}

func TestAuthenticationIsTheSameOverGRPCAndJSON(t *testing.T) {
	t.Parallel()
	d := initFiles(t)
	issuer, impostor := d.withIssuer(t), StartIssuer(t)
	impostor.Key.KeyID = issuer.Key.KeyID
	edKey := Must(pemkey.GenerateEd25519())(t).(ed25519.PrivateKey)
	d.serve(t).apply(t, podsPolicy+`control_planes:
  worker: {issuer: corp, claims: {common_name: a1.access}}
  edwards: {key: `+Must(pki.NewPublicKey(edKey.Public()))(t).String()+"}")
	ended, id := d.agent(t, "bot")
	d.run(t, "session", "end", id).ok(t)

	keyOf := func(h home) any { return Must(pemkey.Decode([]byte(Read(t, h.identity()))))(t) }
	operator, stranger, now := keyOf(d.home), Must(pemkey.GenerateP256())(t), time.Now().Unix()
	sign := func(alg jose.SignatureAlgorithm, key any, options *jose.SignerOptions, changes Claims) string {
		return SignJWT(t, jose.SigningKey{Algorithm: alg, Key: key}, options, Claims{
			"aud": d.url, "jti": rand.Text(), "iat": now, "exp": now + 300,
		}, changes)
	}
	typed := func() *jose.SignerOptions { return (&jose.SignerOptions{EmbedJWK: true}).WithType("mayfly-call+jwt") }
	own := func(changes Claims) string { return sign(jose.ES256, operator, typed(), changes) }
	oidc := func(changes Claims) string {
		changes["groups"] = []string{"pki"}
		return issuer.Token(t, changes)
	}
	bearer := func(token string) []string { return []string{"authorization", "Bearer " + token} }
	unsigned := func(token string) string {
		return base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + strings.Split(token, ".")[1] + "."
	}
	spent, weak := own(Claims{"jti": "spent"}), Must(rsa.GenerateKey(rand.Reader, 1024))(t)
	d.web(t).call(t, "GetStatus", &pb.GetStatusRequest{}, bearer(spent)...).is(t, 200)
	d.crash(t)

	const invalid = "BEARER_INVALID"
	// Each transport gets tokens of its own.
	table := func() map[string][]string {
		is := func(want string, headers []string) []string { return append([]string{want}, headers...) }
		return map[string][]string{
			"nothing":              {"UNKNOWN_CALLER"},
			"a key's token":        is("operator", bearer(own(nil))),
			"for the gRPC address": is("operator", bearer(own(Claims{"aud": d.address}))),
			"in lower case":        {"operator", "authorization", "bearer " + own(nil)},
			"an Ed25519 key's": is("control-plane",
				bearer(sign(jose.EdDSA, edKey, typed(), Claims{"jti": "spent" + rand.Text()}))),
			"replayed":                  is("BEARER_REPLAYED", bearer(spent)),
			"the same jti, signed anew": is("BEARER_REPLAYED", bearer(own(Claims{"jti": "spent"}))),
			"a stranger's":              is("UNKNOWN_CALLER", bearer(sign(jose.ES256, stranger, typed(), nil))),
			"an ended session's":        is("SESSION_ENDED", bearer(sign(jose.ES256, keyOf(ended), typed(), nil))),
			"a weak key's":              is(invalid, bearer(sign(jose.RS256, weak, typed(), nil))),
			"another's key in the header": is(invalid, bearer(
				strings.Split(own(nil), ".")[0]+"."+
					strings.SplitN(sign(jose.ES256, stranger, typed(), nil), ".", 2)[1])),
			"no typ": is(invalid, bearer(sign(jose.ES256, operator, &jose.SignerOptions{EmbedJWK: true}, nil))),
			"no jwk": is(invalid,
				bearer(sign(jose.ES256, operator, new(jose.SignerOptions).WithType("mayfly-call+jwt"), nil))),
			"another deployment's": is(invalid, bearer(own(Claims{"aud": "https://other.example"}))),
			"two deployments'":     is(invalid, bearer(own(Claims{"aud": []string{d.url, "https://other.example"}}))),
			"no aud":               is(invalid, bearer(own(Claims{"aud": nil}))),
			"no jti":               is(invalid, bearer(own(Claims{"jti": nil}))),
			"no exp":               is(invalid, bearer(own(Claims{"exp": nil}))),
			"no iat":               is(invalid, bearer(own(Claims{"iat": nil}))),
			"expired":              is(invalid, bearer(own(Claims{"iat": now - 60, "exp": now - 1}))),
			"too long-lived":       is(invalid, bearer(own(Claims{"exp": now + 301}))),
			"made for later":       is(invalid, bearer(own(Claims{"iat": now + 3600, "exp": now + 3660}))),
			"the environment key":  is(invalid, bearer(EnvironmentKey)),
			"an empty token":       {invalid, "authorization", "Bearer"},
			"Basic":                {invalid, "authorization", "Basic " + own(nil)},
			"two tokens":           is(invalid, append(bearer(own(nil)), bearer(own(nil))...)),

			"OIDC":                is("operator", bearer(oidc(Claims{"sub": "u1"}))),
			"OIDC, aud in a list": is("operator", bearer(oidc(Claims{"aud": []string{"a", "mayfly"}}))),
			"OIDC, another aud":   is(invalid, bearer(oidc(Claims{"aud": "a"}))),
			"OIDC, an empty aud":  is(invalid, bearer(oidc(Claims{"aud": []string{}}))),
			"OIDC, no aud":        is(invalid, bearer(oidc(Claims{"aud": nil}))),
			"OIDC, no exp":        is(invalid, bearer(oidc(Claims{"exp": nil}))),
			"OIDC, expired":       is(invalid, bearer(oidc(Claims{"exp": now - 1}))),
			"OIDC, for a year":    is(invalid, bearer(oidc(Claims{"exp": now + 365*86400}))),
			"OIDC, not yet":       is(invalid, bearer(oidc(Claims{"nbf": now + 500}))),
			"OIDC, another iss":   is(invalid, bearer(oidc(Claims{"iss": impostor.URL}))),
			"OIDC, another key":   is(invalid, bearer(impostor.Token(t, Claims{"iss": issuer.URL, "groups": "pki"}))),
			"OIDC, its own key": is(invalid, bearer(sign(jose.ES256, stranger, &jose.SignerOptions{EmbedJWK: true},
				Claims{"iss": issuer.URL, "aud": "mayfly", "groups": "pki"}))),
			"OIDC, HMAC": is(invalid, bearer(sign(jose.HS256, []byte(*issuer.JWKS.Load()), nil, Claims{
				"iss": issuer.URL, "aud": "mayfly", "groups": "pki",
			}))),
			"OIDC, none":         is(invalid, bearer(unsigned(oidc(Claims{})))),
			"OIDC, too large":    is(invalid, bearer(oidc(Claims{"x": strings.Repeat("x", 16<<10)}))),
			"OIDC, nobody's":     is("UNKNOWN_CALLER", bearer(issuer.Token(t, Claims{"sub": "u2"}))),
			"OIDC, a workload's": is("UNKNOWN_CALLER", bearer(issuer.Token(t, podClaims("1")))),
			"an Access service token": {"control-plane", "cf-access-jwt-assertion", issuer.Token(t, Claims{
				"sub": "", "type": "app", "common_name": "a1.access",
			})},
			"another service token": {"UNKNOWN_CALLER", "cf-access-jwt-assertion", issuer.Token(t, Claims{
				"sub": "", "type": "app", "common_name": "b2.access",
			})},
			"a bad token, and Access": is(invalid, append(bearer("x"), "cf-access-jwt-assertion", oidc(Claims{}))),
		}
	}
	// A certificate counts only where there is no token.
	for _, files := range [][]string{nil, {d.identity()}} {
		api, w, forJSON := pb.NewMayflyServiceClient(d.dial(t, files...)), d.web(t, files...), table()
		for name, c := range table() {
			if name == "nothing" && files != nil {
				c[0] = "operator"
			}
			ctx := metadata.AppendToOutgoingContext(t.Context(), c[1:]...)
			status, err := api.GetStatus(ctx, &pb.GetStatusRequest{})
			Equal(t, name+" over gRPC", status.GetRole()+string(reasonOf(err)), c[0])
			r := w.call(t, "GetStatus", &pb.GetStatusRequest{}, forJSON[name][1:]...)
			Equal(t, name+" over JSON", decode[struct{ Role string }](t, r.body).Role+string(r.reason(t)), c[0])
		}
	}
	Equal(t, "the impostor was asked for keys", impostor.Fetches.Load(), 0)

	// Enrolling spends a bearer token too.
	enroll := &pb.EnrollRequest{Voucher: &pb.EnrollRequest_Token{Token: d.run(t, "session", "start", "bot").ok(t)}}
	w, once := d.web(t), bearer(sign(jose.ES256, stranger, typed(), nil))
	w.call(t, "Enroll", enroll, bearer(oidc(Claims{}))...).is(t, 401, "takes a key")
	w.call(t, "Enroll", enroll, once...).is(t, 200)
	w.call(t, "Enroll", enroll, once...).is(t, 401, "BEARER_REPLAYED")
	w.call(t, "GetStatus", &pb.GetStatusRequest{}, once...).is(t, 401, "BEARER_REPLAYED")
}

func TestOIDCFromTheCommandLine(t *testing.T) {
	t.Parallel()
	d := initFiles(t)
	issuer := d.withIssuer(t)
	d.serve(t).apply(t, podsPolicy)
	laptop, _ := d.keygen(t)
	laptop.run(t, "session", "start", "bot", "--identity-token",
		Write(t, Dir(t), "token", issuer.Token(t, Claims{"sub": "u1", "groups": "pki"})+"\r\n")).ok(t)
	Equal(t, "the caller", d.records(t)[0].Caller, "operator/team/u1")

	pin := decode[struct{ Pins []string }](t, d.run(t, "trust", "--ca", "--json").ok(t)).Pins[0]
	enroll := func(h home, uid string) result {
		return h.pipe(t, issuer.Token(t, podClaims(uid))+"\n", "enroll", "--address", d.address, "--pin", pin)
	}
	pod := home(Dir(t))
	pod.pipe(t, issuer.Token(t, podClaims("1")), "enroll").exits(t, 2, "--address")
	first := enroll(pod, "1").ok(t)
	pod.issue(t, "api")
	Equal(t, "after the container restarts", enroll(pod, "1").ok(t), first)
	enroll(home(Dir(t)), "1").exits(t, 3, "TOKEN_USED")
	differs(t, "the session of a new run in an old home", enroll(pod, "2").ok(t), first)
	pod.issue(t, "api")
}

func TestAnIssuersEntryDecidesOnEmailAndStatusShowsUnusableKeys(t *testing.T) {
	t.Parallel()
	d, issuer := initFiles(t), StartIssuer(t)
	d.edit(t, "operators:", `operators:
  strict: {issuer: entra, claims: {email: ops@acme.example}}
  trusting: {issuer: access, claims: {email: ops@acme.example}}`)
	Write(t, d.dir, "empty.json", `{"keys": []}`)
	d.configure(t, fmt.Sprintf(`issuers:
  entra: {url: %[1]q, ca_cert: %[2]q, audience: entra}
  access: {url: %[1]q, ca_cert: %[2]q, audience: access, trust_email: true}
  cluster: {url: %[1]q, audience: cluster, jwks_file: empty.json}`, issuer.URL, issuer.CACert))
	w := d.serve(t).web(t)
	call := func(audience string, verified any, status int, phrases ...string) {
		t.Helper()
		token := issuer.Token(t, Claims{"aud": audience, "email": "ops@acme.example", "email_verified": verified})
		w.call(t, "ListSessions", &pb.ListSessionsRequest{}, "authorization", "Bearer "+token).is(t, status, phrases...)
	}
	call("entra", nil, 401, "trust_email")
	call("entra", true, 200)
	call("access", nil, 200)
	call("access", false, 401, "not verified")

	status := d.run(t, "status")
	Contains(t, status.stdout+status.stderr, "issuer cluster has no usable key")
}
