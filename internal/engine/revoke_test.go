package engine_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestARevocationReachesItsTargetAndNoMore(t *testing.T) {
	t.Parallel()
	for by, want := range map[engine.Scope]struct {
		revoked string
		next    ca.Reason
	}{
		engine.BySerial:      {"first", ""},
		engine.BySession:     {"first second shell", ca.SessionEnded},
		engine.ByAgent:       {"first second shell sibling", ca.Revoked},
		engine.ByDestination: {"first other second sibling", ca.Revoked},
	} {
		t.Run(string(by), func(t *testing.T) {
			f := newFixture(t, strings.Replace(basePolicy, "web, who: [bot]", "web, who: [bot, other]", 1))
			bot := f.agent("bot", 0)
			names := map[string]string{}
			get := func(name string, a agent, destination string) string {
				serial := Must(f.issue(a, engine.Request{Destination: destination}))(t).Serial
				names[serial] = name
				return serial
			}
			delete(names, get("expired", bot, "api"))
			f.advance(time.Hour)
			first := get("first", bot, "api")
			get("second", bot, "api")
			get("shell", bot, "host")
			get("sibling", f.agent("bot", 0), "api")
			get("other", f.agent("other", 0), "api")
			revoked := func() string {
				var list []string
				set := f.revoked("api", "host")
				for serial, name := range names {
					if set.Has(serial) {
						list = append(list, name)
					}
				}
				slices.Sort(list)
				return strings.Join(list, " ")
			}

			name := map[engine.Scope]string{
				engine.BySerial:      "serial=" + strings.ToUpper(first),
				engine.BySession:     bot.id,
				engine.ByAgent:       "bot",
				engine.ByDestination: "api",
			}[by]
			results := Must(f.revoke(by, name))(t)
			total := 0
			for _, r := range results {
				total += r.Certificates
				Equal(t, "last expiry", r.LastExpiry.Sub(f.now()), 5*time.Minute)
			}
			Equal(t, "revoked", revoked(), want.revoked)
			Equal(t, "reported", total, len(strings.Fields(want.revoked)))
			Equal(t, "the next request, on another replica", ca.ReasonOf(f.replica().try(bot, "api")), want.next)

			if want.next == ca.Revoked {
				Check(t, f.lift(by, name))
				get("new", bot, "api")
				Equal(t, "revoked after the lift", revoked(), want.revoked)
				FailsWith(t, f.lift(by, name), ca.NotFound, "is not blocked")
			}
			f.advance(11 * time.Minute)
			f.Maintain(t.Context())
			Equal(t, "revoked, long after they expired", revoked(), "")
		})
	}
}

func TestRevokingWhatIsNotThereIsAnError(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	for by, name := range map[engine.Scope]string{
		engine.ByAgent: "bott", engine.BySession: "abc", engine.BySerial: "12345", engine.ByDestination: "apj",
	} {
		_, err := f.revoke(by, name)
		FailsWith(t, err, ca.NotFound, name)
	}
	ofIntermediate := f.records(ledger.RecordFilter{Destination: "api"})[0].Serial
	for by, name := range map[engine.Scope]string{"": "", engine.BySerial: ofIntermediate} {
		_, err := f.revoke(by, name)
		FailsWith(t, err, ca.BadRequest)
	}
}

func TestABlockTellsAnAgentNothingNew(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	Must(f.revoke(engine.ByDestination, "ungranted"))(t)
	FailsWith(t, f.try(bot, "ungranted"), ca.NotGranted)
	Must(f.revoke(engine.ByAgent, "bot"))(t)
	_, err := f.start(f.operator, "bot", nil, 0)
	FailsWith(t, err, ca.Revoked, "mayfly revoke --agent bot --lift")
}

func TestNoCertificateSlipsPastARevocation(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	for _, revoker := range []*fixture{f, f.replica()} {
		bot := f.agent("bot", 0)
		var (
			wg     sync.WaitGroup
			issued [16][]string
		)
		for i := range issued {
			wg.Go(func() {
				for {
					cred, err := f.issue(bot, engine.Request{Destination: "api"})
					if err != nil {
						return
					}
					issued[i] = append(issued[i], cred.Serial)
				}
			})
		}
		Check(t, f.try(bot, "api"))
		Must(revoker.revoke(engine.ByAgent, "bot"))(t)
		wg.Wait()
		for _, serial := range slices.Concat(issued[:]...) {
			f.mustBeRevoked("api", serial)
		}
		Check(t, revoker.lift(engine.ByAgent, "bot"))
	}
}

func TestARevocationReachesACommandThatOutlivedItsCertificate(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	guard := Must(f.guard("host", "server"))(t)
	elsewhere := Must(f.guard("api", "server"))(t)
	serial := Must(f.issue(bot, engine.Request{Destination: "host"}))(t).Serial
	start := func(by pki.PublicKey, command string) (*engine.Command, error) {
		return as(f, by, func(ctx context.Context, caller *engine.Caller) (*engine.Command, error) {
			return f.StartCommand(ctx, caller, serial, []byte(command), nil)
		})
	}
	Must(start(guard, "sleep \xff"))(t)
	Equal(t, "the record", f.records(ledger.RecordFilter{Serial: serial})[0].Details["command"], `"sleep \xff"`)
	_, err := start(elsewhere, "true")
	FailsWith(t, err, ca.NotGranted)
	_, err = start(guard, strings.Repeat("x", protocol.MaxCommand+1))
	FailsWith(t, err, ca.BadRequest)

	f.advance(2 * time.Hour)
	f.Maintain(t.Context())
	_, err = start(guard, "true")
	FailsWith(t, err, ca.CertificateExpired)
	results := Must(f.revoke(engine.ByAgent, "bot"))(t)
	Equal(t, "certificates, commands and guards",
		fmt.Sprint(results[0].Certificates, results[0].Commands, results[0].Unconfirmed), "0 1 [server]")
	f.advance(time.Hour)
	f.Maintain(t.Context())
	f.mustBeRevoked("host", serial)
}

const hostPolicy = `
destinations:
  api: {kind: x509, hosts: ["*.api.test", 10.0.0.1]}
  host: {kind: ssh, hosts: [build.test], port: 2222}
  bare: {kind: x509}
agents: {bot: {}}
grants: [{name: all, who: [bot], what: [api, host], how: {login: deploy}}]
`

func (f *fixture) hostCert(guard pki.PublicKey) (*engine.Credential, error) {
	return as(f, guard, func(ctx context.Context, caller *engine.Caller) (*engine.Credential, error) {
		return f.IssueHost(ctx, caller, newKey(f.t).DER())
	})
}

func TestHostCertificatesCarryOnlyNamesWithinHosts(t *testing.T) {
	t.Parallel()
	f := newFixture(t, hostPolicy)
	for _, name := range []string{
		"api.test",
		"a.b.api.test",
		"notapi.test",
		"a.api.test.evil",
		"10.0.0.2",
		"*.api.test",
		"a.api.test,root",
		"é.api.test",
		"",
	} {
		_, err := f.guard("api", "good.api.test", name)
		Fails(t, err)
	}
	_, err := f.guard("host", "10.0.0.1") // This destination's `hosts` has no addresses.
	FailsWith(t, err, ca.Forbidden)
	_, err = f.hostCert(Must(f.guard("bare", "anything.test"))(t))
	FailsWith(t, err, ca.Forbidden, "`hosts`")

	bot := f.agent("bot", 0)
	web := Must(f.guard("api", "One.API.test.", "10.0.0.1"))(t)
	leaf := chainOf(t, Must(f.hostCert(web))(t))[0]
	lintCertificate(t, leaf.Raw)
	Equal(t, "names and lifetime", fmt.Sprint(leaf.DNSNames, leaf.IPAddresses, leaf.NotAfter.Sub(f.now())),
		"[one.api.test] [10.0.0.1] 24h0m0s")
	roots := Must(f.issue(bot, engine.Request{Destination: "api"}))(t).HostTrust
	Must(leaf.Verify(x509.VerifyOptions{Roots: Pool(t, roots), DNSName: "one.api.test", CurrentTime: f.now()}))(t)
	// A host certificate is no client certificate.
	Fails(t, f.verify(&engine.Credential{Signed: pki.Signed{Chain: [][]byte{leaf.Raw}}}, "api"))

	cert := sshOf(t, Must(f.hostCert(Must(f.guard("host", "build.test"))(t)))(t))
	Equal(t, "SSH", fmt.Sprint(cert.CertType, cert.ValidPrincipals, cert.CriticalOptions, cert.Extensions),
		fmt.Sprint(ssh.HostCert, " [build.test] map[] map[]"))
	signer := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(cert.SignatureKey)))
	Contains(t, Must(f.issue(bot, engine.Request{Destination: "host"}))(t).HostTrust,
		"@cert-authority [build.test]:2222 "+signer)
	lacks(t, f.trust("host"), signer) // Hosts do not share the clients' root.

	Check(t, f.apply(strings.Replace(hostPolicy, ", 10.0.0.1", "", 1)))
	_, err = f.hostCert(web)
	FailsWith(t, err, ca.Forbidden)
}

func TestAHostRootSignsOnlyOnceEveryAgentHasHeardOfIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, hostPolicy)
	bot := f.agent("bot", 0)
	guard := Must(f.guard("host", "build.test"))(t)
	FailsWith(t, f.rotate(rotation.ForHosts, "host", rotation.Auto), ca.NotFound)
	before := sshOf(t, Must(f.hostCert(guard))(t))
	Check(t, f.try(bot, "host"))

	Check(t, f.rotate(rotation.ForHosts, "host", rotation.Auto))
	Equal(t, "roots in known_hosts",
		strings.Count(Must(f.issue(bot, engine.Request{Destination: "host"}))(t).HostTrust, "\n"), 2)
	f.expectAfter(5*time.Minute, rotation.ForHosts, "host", "active staged")
	f.expectAfter(time.Second, rotation.ForHosts, "host", "retiring active")
	after := Must(f.hostCert(guard))(t)
	Equal(t, "generation and names", fmt.Sprint(after.Generation, sshOf(t, after).ValidPrincipals),
		fmt.Sprint(2, before.ValidPrincipals))
	f.expectAfter(23*time.Hour, rotation.ForHosts, "host", "retiring active")
	f.expectAfter(time.Hour, rotation.ForHosts, "host", "retired active")
}
