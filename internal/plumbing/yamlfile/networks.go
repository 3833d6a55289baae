package yamlfile

import "net/netip"

// Networks reads a list of addresses, or of networks in CIDR form. It is nil only if v is absent or a mistake.
func (v Value) Networks() (list []netip.Prefix) {
	if v.Empty() {
		v.Errorf("this list is empty; name an address, or remove %s", v.Label())
	}
	for _, item := range v.List() {
		list = append(list, item.network())
	}
	return list
}

func (v Value) network() netip.Prefix {
	text := v.String()
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil && addr.Zone() == "" {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	switch {
	case text == "":
	case err != nil || prefix.Addr().Is4In6():
		v.Errorf("%.80q is not an address; write one such as 10.1.2.3, 10.0.0.0/8 or fd00::/8", text)
	case prefix != prefix.Masked():
		v.Errorf("%s is neither one address nor a network; write %s or %s", text, prefix.Addr(), prefix.Masked())
	}
	return prefix
}
