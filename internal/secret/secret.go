// Package secret reads a value from the file or the environment variable that the configuration names, so that the
// configuration itself holds no secret. Start at [Source]. The subpackage reload keeps a secret current while a
// program runs, and can also read it from Vault.
package secret

import (
	"fmt"
	"os"
	"strings"

	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
)

const maxSize = 64 << 10

// A Source is a file, an environment variable or, for a value that is not secret, the text itself.
// The zero Source reads as "".
type Source struct{ File, Env, Text string }

func (s Source) String() string {
	if s.Env != "" {
		return "the variable " + s.Env
	}
	return "the file " + s.File
}

// Read returns the value without the white space around it. An empty file or
// variable is an error.
func (s Source) Read() (string, error) {
	var text string
	switch {
	case s.File != "":
		data, err := textfile.ReadFile(s.File, maxSize)
		if err != nil {
			return "", err
		}
		text = string(data)
	case s.Env != "":
		text = os.Getenv(s.Env)
	default:
		return s.Text, nil
	}
	if text = strings.TrimSpace(text); text == "" {
		return "", fmt.Errorf("%s is empty or not set; put the secret there", s)
	}
	return text, nil
}
