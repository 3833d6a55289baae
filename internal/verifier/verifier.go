// Package verifier writes the configuration that makes a stock server admit one
// destination's certificates, and no longer than they last.
package verifier

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/suggest"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A Part is text for one place in a server's configuration.
type Part struct {
	Place string `json:"place"`
	Text  string `json:"text"`
}

type server struct {
	kind  ca.Kind
	parts []Part // with {name}, {port} and {roots} to be filled in
}

// Expiry stops only new handshakes. Each configuration for TLS therefore also
// stops resumption, which nginx and HAProxy would renew without end, and bounds
// connections that stay open.
var servers = map[string]server{
	"nginx": {ca.X509, []Part{{"nginx: inside the server block, beside ssl_certificate", `ssl_client_certificate {roots};
ssl_verify_client on;
ssl_verify_depth 1;
# A resumed session shows no certificate, so it would outlive one. nginx takes the
# cache from a port's default server: if that is another block, turn it off there too.
ssl_session_tickets off;
ssl_session_cache off;
if ($ssl_session_reused = r) { return 403 "TLS resumption is refused: set ssl_session_cache off in this port's default server.\n"; }
# A connection is checked only when it opens.
keepalive_time 30s;
keepalive_timeout 10s;
# In case another destination's root is ever added to the file.
if ($ssl_client_s_dn !~ "^CN=[^,]+,OU={name}$") { return 403; }
`}}},
	"haproxy": {ca.X509, []Part{{"haproxy.cfg: inside a frontend in mode http; crt is the server's own certificate and key", `bind :{port} ssl crt /etc/haproxy/server.pem ca-file {roots} verify required no-tls-tickets
# Checked on each request, so neither a resumed session nor an open connection outlives its certificate.
http-request set-var(txn.now) date,utime(%y%m%d%H%M%SZ)
http-request deny unless { ssl_c_notafter,strcmp(txn.now) ge 0 }
http-request deny unless { ssl_c_s_dn(OU) -m str {name} }
`}}},
	"postgres": {ca.X509, []Part{
		{"postgresql.conf: beside ssl_cert_file and ssl_key_file", `ssl = on
ssl_ca_file = '{roots}'
# PostgreSQL resumes no TLS session, and has no limit on a busy connection's age.
`},
		{"pg_hba.conf: above any line that would match first", `# The certificate's common name (the grant's login, or else the agent) is the role.
hostssl all all all cert
`},
	}},
	"sshd": {ca.SSH, []Part{{"sshd_config: above any Match block", `# The certificate's principal (the grant's login) is the account.
TrustedUserCAKeys {roots}
`}}},
	"cloudflare": {ca.X509, []Part{{"Cloudflare Access", `# 1. Add {roots} as a mutual TLS root certificate, for this destination's hosts alone.
# 2. Give their application a policy with the action Service Auth and the selector Valid Certificate.
`}}},
}

// Names returns the servers that there is a configuration for.
func Names() []string { return slices.Sorted(maps.Keys(servers)) }

// DefaultRootsFile returns where a destination's server keeps its roots unless told otherwise.
func DefaultRootsFile(d *pb.Destination) string {
	if ca.Kind(d.GetKind()) == ca.SSH {
		return "/etc/mayfly/" + d.GetName() + ".pub"
	}
	return "/etc/mayfly/" + d.GetName() + ".pem"
}

// plainPath means the same in every one of these configuration languages.
var plainPath = regexp.MustCompile(`^/[\w./@+-]+$`)

// Configure returns the configuration of the named server, which reads d's roots from rootsFile.
func Configure(name string, d *pb.Destination, rootsFile string) ([]Part, error) {
	name = strings.ToLower(name)
	s, ok := servers[name]
	switch {
	case !ok:
		return nil, fmt.Errorf("there is no configuration for %.40q; %s", name, suggest.From(name, Names()))
	case s.kind != ca.Kind(d.GetKind()):
		return nil, fmt.Errorf("%s takes %s certificates, and %s is of kind %s; choose another server or destination", name, s.kind, d.GetName(), d.GetKind())
	case name == "cloudflare" && !d.GetDirect():
		return nil, fmt.Errorf("the issuer of %s changes every hour, and Cloudflare Access pins the whole chain; set `direct: true` on the destination", d.GetName())
	case !plainPath.MatchString(rootsFile):
		return nil, fmt.Errorf("%.200q cannot go into a server's configuration; give an absolute path of letters, digits and . _ @ + -", rootsFile)
	}
	fill := strings.NewReplacer("{name}", d.GetName(), "{roots}", rootsFile, "{port}", fmt.Sprint(cmp.Or(d.GetPort(), 443)))
	parts := slices.Clone(s.parts)
	for i := range parts {
		parts[i].Text = fill.Replace(parts[i].Text)
	}
	return parts, nil
}
