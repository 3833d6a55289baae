package protocol

import (
	"net/netip"
	"regexp"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
)

// MaxName keeps every name within X.509's limit for a common name.
const MaxName = 63

const (
	lower  = "abcdefghijklmnopqrstuvwxyz"
	upper  = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	digits = "0123456789"
)

// ValidName reports whether s can name an agent, a destination or a rule. No
// such name can add a field to a DN, a segment to a URI or a line to a log.
func ValidName(s string) bool { return madeOf(s, lower+digits+"-") }

// ValidLogin reports whether s can be an SSH principal and an X.509 common
// name. A login is one word with no comma, quote or wildcard, and no tool can mistake it for an option.
func ValidLogin(s string) bool { return madeOf(s, lower+upper+digits+"_.@-") && s[0] != '-' }

// madeOf reports whether s has 1 to MaxName characters, all from the alphabet.
func madeOf(s, alphabet string) bool {
	return s != "" && len(s) <= MaxName && strings.Trim(s, alphabet) == ""
}

const dnsLabel = `[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?`

var hostName = regexp.MustCompile(`^(\*\.)?(` + dnsLabel + `\.)*` + dnsLabel + `$`)

// ParseHost returns the canonical form of an address, a name or a "*." pattern.
// The policy and certificates both use that form.
func ParseHost(text string) (string, error) {
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return addr.Unmap().String(), nil
	}
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	// Lower-casing turns the Kelvin sign into an ASCII k. The change in length gives that away.
	foldedToASCII := len(strings.ToLower(text)) != len(text)
	if !hostName.MatchString(name) || len(name) > 253 || foldedToASCII {
		return "", ca.Errorf(ca.BadRequest, "%.80q is not a host", text).
			WithHint("write an IP address or an ASCII name (xn-- for others), with no scheme or port, " +
				"and with * only as a whole first label")
	}
	return name, nil
}

// ValidParamName reports whether s can name a parameter, and so be an identifier in an expression.
func ValidParamName(s string) bool {
	return madeOf(s, lower+upper+digits+"_") && !strings.Contains(digits, s[:1])
}

// MaxPlatformID is the length of the longest id that is accepted from an agent platform.
const MaxPlatformID = 128

// ValidPlatformID reports whether s can be a platform's id. Ids are opaque, but
// each must be safe to use as a single segment of a URL's path.
func ValidPlatformID(s string) bool {
	return s != "" && len(s) <= MaxPlatformID && s[0] != '.' && strings.Trim(s, lower+upper+digits+"_-.:") == ""
}

// ValidAnchorName reports whether s can name an anchor.
func ValidAnchorName(s string) bool { return madeOf(s, lower+upper+digits+"_-") }
