package protocol_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestValidNames(t *testing.T) {
	longest := strings.Repeat("a", protocol.MaxName)
	for what, c := range map[string]struct {
		valid     func(string) bool
		good, bad []string
	}{
		"name":        {protocol.ValidName, []string{"bot-2", longest}, []string{"Bot", "a,b", "a/b", longest + "a"}},
		"login":       {protocol.ValidLogin, []string{"Ann_b.c@d"}, []string{"-rf", "a b", "a,b", "a*"}},
		"parameter":   {protocol.ValidParamName, []string{"amount_2"}, []string{"2nd", "a-b"}},
		"anchor":      {protocol.ValidAnchorName, []string{"Customer-id"}, []string{"a=b"}},
		"platform id": {protocol.ValidPlatformID, []string{"sesn_01:a.b"}, []string{"..", "a/b", "a?b"}},
	} {
		for _, text := range c.good {
			Equal(t, fmt.Sprintf("%q is a valid %s", text, what), c.valid(text), true)
		}
		for _, text := range append(c.bad, "", "a\nb") {
			Equal(t, fmt.Sprintf("%q is a valid %s", text, what), c.valid(text), false)
		}
	}
}

func TestParseHost(t *testing.T) {
	for text, want := range map[string]string{
		"DB.Example.": "db.example", "*.example": "*.example", "::ffff:192.0.2.1": "192.0.2.1", "0:0::1": "::1",
	} {
		Equal(t, text, Must(protocol.ParseHost(text))(t), want)
	}
	for _, text := range []string{"", "db:5432", "https://db", "a*.example", "-a", "fe80::1%eth0", "\u212a.example"} {
		_, err := protocol.ParseHost(text)
		FailsWith(t, err, ca.BadRequest, "is not a host")
	}
}
