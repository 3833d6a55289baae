package policy

import (
	"net/netip"
	"regexp"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/yamlfile"
)

func destination(name, v yamlfile.Value) *ca.Destination {
	f := v.Fields("kind!", "hosts", "port", "protocol", "direct")
	d := &ca.Destination{
		Name:     name.Name("a destination"),
		Kind:     ca.Kind(f["kind"].OneOf("kind", string(ca.X509), string(ca.SSH))),
		Port:     f["port"].Int(1, 65535),
		Protocol: f["protocol"].OneOf("protocol", "http", "postgres", "tcp"),
		Direct:   f["direct"].Bool(),
	}
	for _, h := range f["hosts"].List() {
		d.Hosts = append(d.Hosts, host(h))
	}
	if d.Kind == ca.SSH {
		for _, key := range []string{"protocol", "direct"} {
			f[key].Errorf("%s is for destinations of kind x509; remove it", key)
		}
	} else if d.Protocol == "" {
		d.Protocol = "http"
	}
	return d
}

var hostName = regexp.MustCompile(`^(\*\.)?([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// host returns the one spelling of a name or an address that everything after
// loading compares by.
func host(v yamlfile.Value) string {
	text := v.String()
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return addr.Unmap().String()
	}
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	// Lowering the case can turn a Kelvin sign into a k, and so change the length.
	if text != "" && (!hostName.MatchString(name) || len(name) > 253 || len(strings.ToLower(text)) != len(text)) {
		v.Errorf("%.80q is not a host; write an IP address or an ASCII name (xn-- for others), with no scheme or port, and with * only as a whole first label", text)
	}
	return name
}
