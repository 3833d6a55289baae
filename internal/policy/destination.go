package policy

import (
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/duration"
	"github.com/mayfly-ca/mayfly/internal/yamlfile"
)

func destination(name, v yamlfile.Value) *ca.Destination {
	f := v.Fields("kind!", "hosts", "port", "protocol", "direct", "rotate_every")
	d := &ca.Destination{
		Name:        name.Name("a destination"),
		Kind:        ca.Kind(f["kind"].OneOf("kind", string(ca.X509), string(ca.SSH))),
		Port:        f["port"].Int(1, 65535),
		Protocol:    f["protocol"].OneOf("protocol", "http", "postgres", "tcp"),
		Direct:      f["direct"].Bool(),
		RotateEvery: f["rotate_every"].Duration(time.Minute, 5*365*duration.Day),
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

func host(v yamlfile.Value) string {
	text := v.String()
	host, err := ca.ParseHost(text)
	if text != "" && err != nil {
		v.Errorf("%v", err)
	}
	return host
}
