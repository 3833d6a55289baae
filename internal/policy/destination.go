package policy

import (
	"cmp"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/duration"
	"github.com/mayfly-ca/mayfly/internal/yamlfile"
)

func (l *loader) destination(name, v yamlfile.Value) *ca.Destination {
	f := v.Fields("kind!", "hosts", "port", "protocol", "direct", "rotate_every", "audience", "jwks_cache", "fetched", "server_ca", "host_keys")
	d := &ca.Destination{
		Name:        name.Name("a destination"),
		Kind:        ca.Kind(f["kind"].OneOf("kind", string(ca.X509), string(ca.SSH), string(ca.JWT))),
		Port:        f["port"].Int(1, 65535),
		Protocol:    f["protocol"].OneOf("protocol", "http", "postgres", "tcp"),
		Direct:      f["direct"].Bool(),
		RotateEvery: f["rotate_every"].Duration(time.Minute, 5*365*duration.Day),
	}
	for _, h := range f["hosts"].List() {
		d.Hosts = append(d.Hosts, host(h))
	}
	for kind, keys := range map[ca.Kind][]string{ca.X509: {"protocol", "direct"}, ca.SSH: {"host_keys"}, ca.JWT: {"audience", "jwks_cache", "fetched"}} {
		for _, key := range keys {
			if d.Kind != kind && d.Kind != "" {
				f[key].Errorf("%s is for destinations of kind %s; remove it", key, kind)
			}
		}
	}
	if d.Kind != ca.SSH {
		d.Protocol, d.ServerCA = cmp.Or(d.Protocol, "http"), l.serverCA(f["server_ca"])
	} else {
		f["server_ca"].Errorf("server_ca is for servers that speak TLS; list host_keys instead")
		d.HostKeys = hostKeys(f["host_keys"])
		if len(d.Hosts) == 0 {
			f["host_keys"].Errorf("host_keys needs hosts, to say whose they are; add them")
		}
	}
	if d.Kind == ca.JWT {
		d.Audience, d.Fetched = f["audience"].String(), f["fetched"].Bool()
		d.JWKSCache = cmp.Or(f["jwks_cache"].Duration(time.Second, duration.Day), ca.DefaultJWKSCache)
		if !f["audience"].Present() {
			v.Errorf("%s lacks \"audience\"; add the aud that its verifier expects", d.Name)
		}
	}
	return d
}

func host(v yamlfile.Value) string {
	text := v.String()
	host, err := ca.ParseHost(text)
	if text != "" && err != nil {
		v.Errorf("%v", err)
	}
	return host
}
