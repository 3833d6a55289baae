package config

import (
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// hostPort checks the address given, which is part of v, and returns its canonical form, or "" after a mistake.
func hostPort(v yamlfile.Value, given string) string {
	text := strings.ToLower(strings.TrimSpace(given))
	host, port, err := net.SplitHostPort(text)
	number, _ := strconv.Atoi(port)
	valid := err == nil && number >= 1 && number <= 65535 && !strings.ContainsFunc(host, illegalInHost)
	if text != "" && !valid {
		v.Errorf("%.80q is not an address; write host:port, such as 127.0.0.1:7443", text)
		return ""
	}
	if trimmed, dotted := strings.CutSuffix(host, "."); dotted {
		return net.JoinHostPort(trimmed, port)
	}
	return text
}

func illegalInHost(r rune) bool { return r <= ' ' || r > '~' || r == '/' }

func listener(v yamlfile.Value) string { return hostPort(v, v.String()) }

func (c *Config) readAddresses(listen, address yamlfile.Value) {
	c.Listen = listener(listen)
	if !address.Present() {
		c.addAddress(listen, c.Listen)
	} else if address.Empty() {
		address.Errorf("address has no value; give it one or remove it")
	}
	for _, v := range address.List() {
		for given := range strings.SplitSeq(v.String(), ",") {
			c.addAddress(v, hostPort(v, given))
		}
	}
	c.Address = strings.Join(c.Addresses, ",")
}

func (c *Config) addAddress(v yamlfile.Value, address string) {
	if address == "" {
		return
	}
	host, _, _ := net.SplitHostPort(address)
	if ip, _ := netip.ParseAddr(host); host == "" || ip.IsUnspecified() {
		v.Errorf("callers cannot connect to %q; set address to the host:port at which they reach this server", address)
		return
	}
	c.Addresses = append(c.Addresses, address)
}

// firstAddress returns the address that URLs are made from.
func (c *Config) firstAddress() string {
	first, _, _ := strings.Cut(c.Address, ",")
	return first
}

func (c *Config) readHTTPS(v yamlfile.Value) {
	f := v.Fields("listen!", "url", "cert", "key")
	h := &HTTPS{
		URL:    strings.TrimSuffix(strings.ToLower(f["url"].String()), "/"),
		Cert:   c.path(f["cert"]),
		Key:    c.path(f["key"]),
		Listen: listener(f["listen"]),
	}
	if h.Listen == c.Listen {
		f["listen"].Errorf("gRPC listens there; choose another port")
	}
	if f["cert"].Present() != f["key"].Present() {
		v.Errorf("https takes both cert and key, which may be one file, or neither")
	}
	c.HTTPS = h
	if h.URL == "" {
		host, _, _ := net.SplitHostPort(c.firstAddress())
		_, port, _ := net.SplitHostPort(h.Listen)
		h.URL = strings.TrimSuffix("https://"+net.JoinHostPort(host, port), ":443")
		return
	}
	u, err := url.Parse(h.URL)
	if err == nil {
		_, err = protocol.ParseHost(u.Hostname())
	}
	if err != nil || h.URL != "https://"+u.Host || strings.HasPrefix(u.Host, "*") {
		f["url"].Errorf("%.80q is not where callers reach this listener; "+
			"write a URL with no path, such as https://ca.acme.example", h.URL)
	}
}
