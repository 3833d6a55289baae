package textfile_test

import (
	"io"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestAByteOrderMarkIsFollowedAndDropped(t *testing.T) {
	for _, c := range []struct{ name, data, want string }{
		{"UTF-8", "é\r\n", "é\r\n"},
		{"UTF-8 with a mark", "\ufeffé", "é"},
		{"UTF-16LE", "\xff\xfe\xe9\x00", "é"},
		{"UTF-16BE", "\xfe\xff\x00\xe9", "é"},
		{"DER", "\x30\x82\xff\x00", "\x30\x82\xff\x00"},
		{"nothing", "", ""},
	} {
		Equal(t, "Decode of "+c.name, string(Must(textfile.Decode([]byte(c.data)))(t)), c.want)
		streamed := Must(io.ReadAll(textfile.NewReader(strings.NewReader(c.data))))(t)
		Equal(t, "a stream of "+c.name, string(streamed), c.want)
	}
}

func TestReadFileRefusesMoreThanItsLimit(t *testing.T) {
	path := Write(t, Dir(t), "big", strings.Repeat("x", 2048))
	Equal(t, "bytes read at the limit", len(Must(textfile.ReadFile(path, 2048))(t)), 2048)
	_, err := textfile.ReadFile(path, 2047)
	Fails(t, err, path, "larger than the limit")
}
