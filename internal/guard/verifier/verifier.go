// Package verifier writes the configuration that makes a stock server admit one
// destination's certificates, and no longer than they last.
package verifier

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/guard"
	"github.com/mayfly-ca/mayfly/internal/plumbing/suggest"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// Expiry stops only new handshakes. Each configuration for TLS therefore also
// stops resumption, which nginx and HAProxy would renew without end, and bounds
// connections that stay open. A line that starts with "## " says where the
// lines after it go.
//
//go:embed *.conf
var templates embed.FS

var kinds = map[string]pki.Kind{"nginx": pki.X509, "haproxy": pki.X509, "postgres": pki.X509, "cloudflare": pki.X509, "sshd": pki.SSH}

// Names returns the servers that there is a configuration for.
func Names() []string { return slices.Sorted(maps.Keys(kinds)) }

// Options say where the server finds its files.
type Options struct {
	RootsFile string // by default in guard.DefaultDir
	Guard     bool   // a guard keeps them, in the folder of RootsFile
	HostCert  bool   // and the server's own certificate

	// These name the accounts or roles that the logins with a parameter can take.
	Logins []string
	Group  string
}

// plainPath means the same in every one of these configuration languages.
var plainPath = regexp.MustCompile(`^/[\w./@+-]+$`)

// Configure returns the configuration of the named server.
func Configure(name string, trust *pb.GetTrustResponse, opts Options) (string, error) {
	name, d := strings.ToLower(name), trust.GetDestination()
	roots := cmp.Or(opts.RootsFile, guard.FilesIn(guard.DefaultDir, d).Roots)
	files := guard.FilesIn(filepath.Dir(roots), d)
	switch kind, ok := kinds[name]; {
	case !ok:
		return "", fmt.Errorf("there is no configuration for %.40q; %s", name, suggest.From(name, Names()))
	case kind != pki.Kind(d.GetKind()):
		return "", fmt.Errorf("%s takes %s certificates, and %s is of kind %s; choose another server or destination", name, kind, d.GetName(), d.GetKind())
	case opts.HostCert && !opts.Guard:
		return "", errors.New("it is a guard that keeps a host certificate; add --guard")
	case name == "cloudflare" && opts.Guard:
		return "", fmt.Errorf("no guard can run beside %s; leave out --guard", name)
	case name == "cloudflare" && !d.GetDirect():
		return "", fmt.Errorf("the issuer of %s changes every hour, and Cloudflare Access pins the whole chain; set `direct: true` on the destination", d.GetName())
	case !plainPath.MatchString(roots):
		return "", fmt.Errorf("%.200q cannot go into a server's configuration; give an absolute path of letters, digits and . _ @ + -", roots)
	case opts.Guard && roots != files.Roots:
		return "", fmt.Errorf("a guard whose --dir is that folder calls the file %s; give that", files.Roots)
	}
	files.Roots = roots
	logins, err := loginsFor(name, trust.GetLogins(), opts)
	if err != nil {
		return "", err
	}
	// The last part changes the mark when only --logins or --group has changed.
	mark := files.Banner(trust.GetLogins()) + "-" + guard.ShortHash(append([]string{opts.Group}, logins...)...)
	t, err := template.New(name+".conf").Funcs(template.FuncMap{"join": strings.Join}).ParseFS(templates, name+".conf")
	if err != nil {
		return "", err
	}
	var text strings.Builder
	if opts.Guard {
		fmt.Fprintf(&text, "# First start the guard, which writes %s.\n\n", roots)
	} else {
		fmt.Fprintf(&text, "# First: mayfly trust %s > %s\n\n", d.GetName(), roots)
	}
	err = t.Execute(&text, map[string]any{
		"Name": d.GetName(), "Port": cmp.Or(d.GetPort(), 443), "Files": files, "Guard": opts.Guard, "HostCert": opts.HostCert,
		"Logins": logins, "Group": opts.Group, "Mark": mark, "GrantsRoot": slices.Contains(logins, "root"),
		"Header": guard.CertificateHeader, "VersionHeader": guard.VersionHeader, "Version": guard.NginxVersion,
	})
	return text.String(), err
}
