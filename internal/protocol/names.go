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
// name: one word with no comma, quote or wildcard, that no tool takes for an option.
func ValidLogin(s string) bool { return madeOf(s, lower+upper+digits+"_.@-") && s[0] != '-' }

func madeOf(s, alphabet string) bool {
	return s != "" && len(s) <= MaxName && strings.Trim(s, alphabet) == ""
}

var hostName = regexp.MustCompile(`^(\*\.)?([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// ParseHost returns the one spelling of an address, a name or a "*." pattern
// that both the policy and certificates use.
func ParseHost(text string) (string, error) {
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return addr.Unmap().String(), nil
	}
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	// Lowering the case can turn a Kelvin sign into a k, and so change the length.
	if !hostName.MatchString(name) || len(name) > 253 || len(strings.ToLower(text)) != len(text) {
		return "", ca.Errorf(ca.BadRequest, "%.80q is not a host", text).
			WithHint("write an IP address or an ASCII name (xn-- for others), with no scheme or port, and with * only as a whole first label")
	}
	return name, nil
}

// ValidParamName reports whether s can name a parameter, and so stand in an expression.
func ValidParamName(s string) bool {
	return madeOf(s, lower+upper+digits+"_") && !strings.Contains(digits, s[:1])
}

const MaxPlatformID = 128

// ValidPlatformID reports whether s can be a platform's id. Ids are opaque, but
// one must stay one segment of a URL.
func ValidPlatformID(s string) bool {
	return s != "" && len(s) <= MaxPlatformID && s[0] != '.' && strings.Trim(s, lower+upper+digits+"_-.:") == ""
}

// ValidAnchorName reports whether s can name an anchor.
func ValidAnchorName(s string) bool { return madeOf(s, lower+upper+digits+"_-") }
