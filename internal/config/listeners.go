package config

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/yamlfile"
)

// hostPort reads an address, and also returns its host, which after a mistake is "-".
func hostPort(v yamlfile.Value) (text, host string) {
	text = strings.ToLower(v.String())
	host, port, err := net.SplitHostPort(text)
	if n, _ := strconv.Atoi(port); text != "" && (err != nil || n < 1 || n > 65535 || strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' || r == '/' })) {
		v.Errorf("%.80q is not an address; write host:port, such as 127.0.0.1:7443", text)
		return "", "-"
	}
	if trimmed := strings.TrimSuffix(host, "."); trimmed != host {
		text = net.JoinHostPort(trimmed, port)
	}
	return text, host
}

func (c *Config) readAddresses(listen, address yamlfile.Value) {
	var reached string
	c.Listen, reached = hostPort(listen)
	if c.Address = c.Listen; address.Present() {
		c.Address, reached = hostPort(address)
	}
	if ip, _ := netip.ParseAddr(reached); c.Address != "" && (reached == "" || ip.IsUnspecified()) {
		cmp.Or(address, listen).Errorf("callers cannot connect to %q; set address to the host:port at which they reach this server", c.Address)
	}
}

func (c *Config) readHTTPS(v yamlfile.Value) {
	f := v.Fields("listen!", "url", "cert", "key")
	h := &HTTPS{URL: strings.TrimSuffix(strings.ToLower(f["url"].String()), "/"), Cert: c.path(f["cert"]), Key: c.path(f["key"])}
	if h.Listen, _ = hostPort(f["listen"]); h.Listen == c.Listen {
		f["listen"].Errorf("gRPC listens there; choose another port")
	}
	if f["cert"].Present() != f["key"].Present() {
		v.Errorf("https takes both cert and key, which may be one file, or neither")
	}
	if c.HTTPS = h; h.URL == "" {
		host, _, _ := net.SplitHostPort(c.Address)
		_, port, _ := net.SplitHostPort(h.Listen)
		h.URL = strings.TrimSuffix("https://"+net.JoinHostPort(host, port), ":443")
		return
	}
	u, err := url.Parse(h.URL)
	if err == nil {
		_, err = ca.ParseHost(u.Hostname())
	}
	if err != nil || h.URL != "https://"+u.Host || strings.HasPrefix(u.Host, "*") {
		f["url"].Errorf("%.80q is not where callers reach this listener; write a URL with no path, such as https://ca.acme.example", h.URL)
	}
}
