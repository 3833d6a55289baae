// Package verifier writes the configuration that `mayfly trust --for SERVER` prints. With that configuration, an
// unmodified server admits one destination's certificates, and only until they expire. Start reading at [Configure].
// Each server has a template beside this file.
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

// templates has the configuration of each server. A certificate's expiry stops only new handshakes. Each configuration
// for TLS therefore also turns off session resumption, which nginx and HAProxy would extend without end, and limits
// connections that stay open. A line that starts with "## " says where the lines after it go.
//
//go:embed *.conf
var templates embed.FS

// kinds has the kind of credential that each server accepts.
var kinds = map[string]pki.Kind{
	"nginx":      pki.X509,
	"haproxy":    pki.X509,
	"postgres":   pki.X509,
	"cloudflare": pki.X509,
	"sshd":       pki.SSH,
}

// Names returns the servers that there is a configuration for.
func Names() []string { return slices.Sorted(maps.Keys(kinds)) }

// Options say where the server finds its files.
type Options struct {
	RootsFile string // by default in guard.DefaultDir
	Guard     bool   // a guard keeps the files, in the folder of RootsFile
	HostCert  bool   // the guard also keeps the server's own certificate

	// Logins and Group name the accounts or roles that a granted login with a parameter can become.
	Logins []string
	Group  string
}

// plainPath matches a path that needs no quoting in any server's configuration.
var plainPath = regexp.MustCompile(`^/[\w./@+-]+$`)

// Configure returns the configuration of the named server.
func Configure(name string, trust *pb.GetTrustResponse, opts Options) (string, error) {
	name = strings.ToLower(name)
	d := trust.GetDestination()
	if err := checkServer(name, d, opts); err != nil {
		return "", err
	}
	files, err := filesFor(d, opts)
	if err != nil {
		return "", err
	}
	logins, err := loginsFor(name, trust.GetLogins(), opts)
	if err != nil {
		return "", err
	}
	// The last hash makes the banner change when only --logins or --group has changed.
	banner := files.Banner(trust.GetLogins()) + "-" + guard.ShortHash(append([]string{opts.Group}, logins...)...)

	file := name + ".conf"
	t, err := template.New(file).Funcs(template.FuncMap{"join": strings.Join}).ParseFS(templates, file)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	if opts.Guard {
		fmt.Fprintf(&text, "# First start the guard, which writes %s.\n\n", files.Roots)
	} else {
		fmt.Fprintf(&text, "# First: mayfly trust %s > %s\n\n", d.GetName(), files.Roots)
	}
	err = t.Execute(&text, map[string]any{
		"Name":          d.GetName(),
		"Port":          cmp.Or(d.GetPort(), 443),
		"Files":         files,
		"Guard":         opts.Guard,
		"HostCert":      opts.HostCert,
		"Logins":        logins,
		"Group":         opts.Group,
		"Banner":        banner,
		"GrantsRoot":    slices.Contains(logins, "root"),
		"Header":        guard.CertificateHeader,
		"VersionHeader": guard.VersionHeader,
		"Version":       guard.NginxVersion,
	})
	return text.String(), err
}

// checkServer fails unless the named server can serve the destination with these options.
func checkServer(name string, d *pb.Destination, opts Options) error {
	switch kind, known := kinds[name]; {
	case !known:
		return fmt.Errorf("there is no configuration for %.40q; %s", name, suggest.From(name, Names()))
	case kind != pki.Kind(d.GetKind()):
		return fmt.Errorf("%s takes %s certificates, and %s is of kind %s; choose another server or destination",
			name, kind, d.GetName(), d.GetKind())
	case opts.HostCert && !opts.Guard:
		return errors.New("only a guard can keep a host certificate; add --guard")
	case name == "cloudflare" && opts.Guard:
		return fmt.Errorf("no guard can run beside %s; leave out --guard", name)
	case name == "cloudflare" && !d.GetDirect():
		return fmt.Errorf("the intermediate of %s changes every hour, and Cloudflare Access pins the whole chain; "+
			"set `direct: true` on the destination", d.GetName())
	default:
		return nil
	}
}

// filesFor returns the paths that the server's configuration will name.
func filesFor(d *pb.Destination, opts Options) (guard.Files, error) {
	roots := cmp.Or(opts.RootsFile, guard.FilesIn(guard.DefaultDir, d).Roots)
	if !plainPath.MatchString(roots) {
		return guard.Files{}, fmt.Errorf("%.200q cannot go into a server's configuration; "+
			"give an absolute path of letters, digits and . _ @ + -", roots)
	}
	files := guard.FilesIn(filepath.Dir(roots), d)
	if opts.Guard && roots != files.Roots {
		return guard.Files{}, fmt.Errorf("a guard whose --dir is that folder writes the roots to %s; "+
			"give that path as --roots-file", files.Roots)
	}
	files.Roots = roots
	return files, nil
}
