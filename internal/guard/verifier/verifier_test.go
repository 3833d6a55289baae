package verifier

import (
	"cmp"
	"regexp"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/guard"
	"github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// destination returns what the CA says about a destination "d" of the kind, at which the policy grants the logins.
func destination(kind string, logins ...string) *pb.GetTrustResponse {
	return &pb.GetTrustResponse{Destination: &pb.Destination{Name: "d", Kind: kind}, Logins: logins}
}

func TestEachServerIsToldItsFilesAndLogins(t *testing.T) {
	direct := destination("x509")
	direct.Destination.Direct = true
	withPort := destination("x509")
	withPort.Destination.Port = 8443

	for _, c := range []struct {
		name, server string
		trust        *pb.GetTrustResponse
		opts         Options
		has, lacks   []string
	}{
		{
			name: "nginx alone", server: "NGINX", trust: destination("x509"), opts: Options{RootsFile: "/srv/ca.crt"},
			has:   []string{"mayfly trust d > /srv/ca.crt", "ssl_client_certificate /srv/ca.crt;", ",OU=d$"},
			lacks: []string{"auth_request"},
		},
		{
			name: "nginx with a guard", server: "nginx", trust: destination("x509"),
			opts: Options{Guard: true, HostCert: true, RootsFile: "/srv/d.pem"},
			has: []string{
				"auth_request /.mayfly-check;",
				"proxy_pass http://unix:/srv/d.sock:/check;",
				"ssl_certificate_key /srv/d.server.pem;",
				"proxy_set_header " + guard.VersionHeader + " " + guard.NginxVersion + ";",
				"proxy_set_header " + guard.CertificateHeader + " $ssl_client_escaped_cert;",
			},
		},
		{
			name: "HAProxy", server: "haproxy", trust: destination("x509"),
			has: []string{"bind :443 ", "ca-file /etc/mayfly/d.pem verify required no-tls-tickets"},
		},
		{name: "HAProxy on another port", server: "haproxy", trust: withPort, has: []string{"bind :8443 "}},
		{name: "Cloudflare", server: "cloudflare", trust: direct, has: []string{"Add /etc/mayfly/d.pem as"}},
		{
			name: "PostgreSQL", server: "postgres", trust: destination("x509", "reports", "tenant_*"),
			opts: Options{Logins: []string{"tenant_a"}, Group: "agents"},
			has: []string{
				`hostssl all "reports" all cert`, `hostssl all "tenant_a" all cert`, "hostssl all +agents all cert",
			},
			lacks: []string{"tenant_*", "hostssl all all"},
		},
		{
			name: "sshd alone", server: "sshd", trust: destination("ssh", "*"),
			has: []string{"\nTrustedUserCAKeys /etc/mayfly/d.pub"}, lacks: []string{"\nMatch", "RevokedKeys"},
		},
		{
			name: "sshd with a guard", server: "sshd", trust: destination("ssh", "root", "agent-*"),
			opts: Options{Guard: true, HostCert: true},
			has: []string{
				"Match user agent-*,root\n",
				"RevokedKeys /etc/mayfly/d.krl",
				"HostCertificate /etc/mayfly/d.host-cert.pub",
				"ForceCommand mayfly guard exec --socket /etc/mayfly/d.sock",
				"The policy grants the login root",
			},
			lacks: []string{"\nTrustedUserCAKeys"},
		},
		{
			name: "sshd with a group", server: "sshd", trust: destination("ssh", "*"),
			opts: Options{Guard: true, Group: "agents"},
			has:  []string{"Match group agents user *,!root\n"}, lacks: []string{"Match user"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			text := testbed.Must(Configure(c.server, c.trust, c.opts))(t)
			testbed.Contains(t, text, c.has...)
			// A template prints "<no value>" for a name that it was not given.
			for _, phrase := range append(c.lacks, "<no value>") {
				if strings.Contains(text, phrase) {
					t.Errorf("%q is in:\n%s", phrase, text)
				}
			}
		})
	}
}

func TestAnUnsafeOrImpossibleConfigurationIsRefused(t *testing.T) {
	api := destination("x509")
	shell := destination("ssh", "agent-*")
	guarded := Options{Guard: true}
	for _, c := range []struct {
		server string
		trust  *pb.GetTrustResponse
		opts   Options
		want   string
	}{
		{"ngnix", api, Options{}, `no configuration for "ngnix"`},
		{"sshd", api, Options{}, "sshd takes ssh certificates, and d is of kind x509"},
		{"nginx", destination("jwt"), Options{}, "d is of kind jwt"},
		{"nginx", destination("newer"), Options{}, "d is of kind newer"},
		{"nginx", api, Options{HostCert: true}, "add --guard"},
		{"cloudflare", api, guarded, "leave out --guard"},
		{"cloudflare", api, Options{}, "set `direct: true`"},
		{"nginx", api, Options{RootsFile: "d.pem"}, "give an absolute path"},
		{"nginx", api, Options{RootsFile: "/d.pem; ssl_verify_client off"}, "cannot go into a server's configuration"},
		{"nginx", api, Options{Guard: true, RootsFile: "/srv/ca.pem"}, "writes the roots to /srv/d.pem"},
		{"nginx", api, Options{Group: "agents"}, "--logins and --group are for postgres"},
		{"sshd", shell, Options{Logins: []string{"agent-a"}}, "for sshd with --guard"},
		{"postgres", destination("x509", "tenant_*"), Options{}, "pg_hba.conf must name its roles"},
		{"sshd", destination("ssh", "*"), guarded, "could lock administrators out"},
		{"sshd", destination("ssh", "a*"), guarded, "could lock administrators out"},
		{"sshd", destination("ssh", "ec2-*"), guarded, "could lock administrators out"},
		{"sshd", shell, Options{Guard: true, Logins: []string{"agent-a,root"}}, "cannot be a login"},
		{"sshd", shell, Options{Guard: true, Logins: []string{"root"}}, "does not grant the login root"},
		{"sshd", shell, Options{Guard: true, Group: "a\nMatch all"}, "cannot be a group"},
		{"sshd", shell, Options{Guard: true, Group: "sudo"}, "holds administrators"},
		{"sshd", destination("ssh", "deploy"), Options{Guard: true, Group: "agents"}, "leave --group out"},
	} {
		t.Run(c.want, func(t *testing.T) {
			text, err := Configure(c.server, c.trust, c.opts)
			testbed.Fails(t, err, c.want)
			testbed.Equal(t, "the configuration", text, "")
		})
	}
}

func TestTheBannerChangesWithTheFilesAndTheLogins(t *testing.T) {
	addendum := regexp.MustCompile(`(?m)^VersionAddendum (\S+)$`)
	usedBy := map[string]string{}
	for name, c := range map[string]struct {
		granted string
		opts    Options
	}{
		"the defaults":   {"agent-*", Options{Guard: true}},
		"another grant":  {"bot-*", Options{Guard: true}},
		"another folder": {"agent-*", Options{Guard: true, RootsFile: "/srv/d.pub"}},
		"--logins":       {"agent-*", Options{Guard: true, Logins: []string{"agent-a"}}},
		"--group":        {"agent-*", Options{Guard: true, Group: "agents"}},
	} {
		text := testbed.Must(Configure("sshd", destination("ssh", c.granted), c.opts))(t)
		found := addendum.FindStringSubmatch(text)
		if found == nil {
			t.Fatalf("with %s, no VersionAddendum is in:\n%s", name, text)
		}
		banner := found[1]
		if other, used := usedBy[banner]; used {
			t.Errorf("%s and %s both give the banner %s", other, name, banner)
		}
		usedBy[banner] = name

		// The guard computes the start of the banner by itself.
		files := guard.Files{Roots: cmp.Or(c.opts.RootsFile, "/etc/mayfly/d.pub")}
		testbed.Contains(t, banner, files.Banner([]string{c.granted}))
	}
}
