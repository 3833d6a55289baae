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

// keysOfKind lists the keys of a destination that only one kind takes.
var keysOfKind = map[pki.Kind][]string{
	pki.X509: {"protocol", "direct"},
	pki.SSH:  {"host_keys"},
	pki.JWT:  {"audience", "jwks_cache", "fetched"},
}

func (l *loader) destination(name, v yamlfile.Value) *policy.Destination {
	known := []string{"kind!", "hosts", "port", "rotate_every", "server_ca"}
	var kinds []string
	for _, kind := range pki.Kinds() {
		kinds = append(kinds, string(kind))
		known = append(known, keysOfKind[kind]...)
	}
	f := v.Fields(known...)
	d := &policy.Destination{
		Name:        ReadName(name, "a destination"),
		Kind:        pki.Kind(f["kind"].OneOf("kind", kinds...)),
		Port:        f["port"].Int(1, 65535),
		Protocol:    f["protocol"].OneOf("protocol", "http", "postgres", "tcp"),
		Direct:      f["direct"].Bool(),
		RotateEvery: f["rotate_every"].Duration(time.Minute, 5*365*duration.Day),
	}
	for _, h := range f["hosts"].List() {
		d.Hosts = append(d.Hosts, host(h))
	}
	if d.Kind == "" {
		// The kind is a mistake that has been noted. Reading server_ca may find another in the same pass.
		l.serverCA(f["server_ca"])
		return d
	}
	refuseKeysOfOtherKinds(d.Kind, f)
	traits := d.Kind.Traits()
	if traits.ServerTLS {
		d.Protocol = cmp.Or(d.Protocol, "http")
		d.ServerCA = l.serverCA(f["server_ca"])
	} else {
		f["server_ca"].Errorf("server_ca is for servers that speak TLS; list host_keys instead")
		d.HostKeys = hostKeys(f["host_keys"])
		if len(d.Hosts) == 0 {
			f["host_keys"].Errorf("host_keys needs hosts, to say which servers have these keys; add hosts")
		}
	}
	if traits.PublishedRoots {
		d.Audience = f["audience"].String()
		d.Fetched = f["fetched"].Bool()
		d.JWKSCache = cmp.Or(f["jwks_cache"].Duration(time.Second, duration.Day), policy.DefaultJWKSCache)
		if !f["audience"].Present() {
			v.Errorf("%s lacks \"audience\"; add the aud that its verifier expects", d.Name)
		}
	}
	return d
}

func refuseKeysOfOtherKinds(kind pki.Kind, f yamlfile.Fields) {
	for _, other := range pki.Kinds() {
		if other == kind {
			continue
		}
		for _, key := range keysOfKind[other] {
			f[key].Errorf("%s is for destinations of kind %s; remove it", key, other)
		}
	}
}

func host(v yamlfile.Value) string {
	text := v.String()
	host, err := protocol.ParseHost(text)
	if text != "" && err != nil {
		v.Errorf("%v", err)
	}
	return host
}
