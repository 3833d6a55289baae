package policyfile

import (
	"cmp"
	"time"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

func (l *loader) destination(name, v yamlfile.Value) *policy.Destination {
	f := v.Fields("kind!", "hosts", "port", "protocol", "direct", "rotate_every", "audience", "jwks_cache", "fetched", "server_ca", "host_keys")
	d := &policy.Destination{
		Name:        name.Name("a destination"),
		Kind:        pki.Kind(f["kind"].OneOf("kind", string(pki.X509), string(pki.SSH), string(pki.JWT))),
		Port:        f["port"].Int(1, 65535),
		Protocol:    f["protocol"].OneOf("protocol", "http", "postgres", "tcp"),
		Direct:      f["direct"].Bool(),
		RotateEvery: f["rotate_every"].Duration(time.Minute, 5*365*duration.Day),
	}
	for _, h := range f["hosts"].List() {
		d.Hosts = append(d.Hosts, host(h))
	}
	for kind, keys := range map[pki.Kind][]string{pki.X509: {"protocol", "direct"}, pki.SSH: {"host_keys"}, pki.JWT: {"audience", "jwks_cache", "fetched"}} {
		for _, key := range keys {
			if d.Kind != kind && d.Kind != "" {
				f[key].Errorf("%s is for destinations of kind %s; remove it", key, kind)
			}
		}
	}
	if d.Kind != pki.SSH {
		d.Protocol, d.ServerCA = cmp.Or(d.Protocol, "http"), l.serverCA(f["server_ca"])
	} else {
		f["server_ca"].Errorf("server_ca is for servers that speak TLS; list host_keys instead")
		d.HostKeys = hostKeys(f["host_keys"])
		if len(d.Hosts) == 0 {
			f["host_keys"].Errorf("host_keys needs hosts, to say whose they are; add them")
		}
	}
	if d.Kind == pki.JWT {
		d.Audience, d.Fetched = f["audience"].String(), f["fetched"].Bool()
		d.JWKSCache = cmp.Or(f["jwks_cache"].Duration(time.Second, duration.Day), policy.DefaultJWKSCache)
		if !f["audience"].Present() {
			v.Errorf("%s lacks \"audience\"; add the aud that its verifier expects", d.Name)
		}
	}
	return d
}

func host(v yamlfile.Value) string {
	text := v.String()
	host, err := protocol.ParseHost(text)
	if text != "" && err != nil {
		v.Errorf("%v", err)
	}
	return host
}
