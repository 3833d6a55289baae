package tunnel

import (
	"bytes"
	"testing"
)

func FuzzAStartupMessageIsPassedOnAsItCame(f *testing.F) {
	for _, seed := range []string{"\x00\x00\x00\x08\x04\xd2\x16\x2f", "\x00\x00\x00\x01\x0b", "\x00\x00\x00\x21\x1b"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		message, err := readStartup(bytes.NewReader(data))
		if err == nil && (len(message) < 8 || !bytes.HasPrefix(data, message)) {
			t.Errorf("read the message %q from %q", message, data)
		}
	})
}
