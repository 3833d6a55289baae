package yamlfile

import (
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
)

// Name reads the name of something that the file defines.
func (v Value) Name(what string) string {
	name := v.String()
	switch {
	case name == "" || ca.ValidName(name):
	case ca.ValidName(strings.ToLower(name)):
		v.Errorf("%q cannot name %s; write it in lower case", name, what)
	default:
		v.Errorf("%.80q cannot name %s; use 1 to 63 of a-z, 0-9 and -", name, what)
	}
	return name
}

// CallerKey reads a caller's public key, and returns its fingerprint.
func (v Value) CallerKey() string {
	text := v.String()
	if text == "" {
		return ""
	}
	key, err := ca.ParseCallerKey(strings.TrimSpace(text))
	if err != nil {
		v.Errorf("%v", err)
		return ""
	}
	return key.Fingerprint()
}
