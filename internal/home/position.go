package home

import (
	"strings"

	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
)

const (
	positionFile = "position"
	maxPosition  = 256
)

// Position returns how far the CA's ledger had got when this home last heard, or "" if that is not known.
func (d Dir) Position() string {
	text, _ := textfile.ReadFile(d.path(positionFile), maxPosition)
	position := strings.TrimSpace(string(text))
	// It goes into a header, where other text would fail every stream.
	if strings.Trim(position, "0123456789abcdef .") != "" {
		return ""
	}
	return position
}

// SetPosition stores it.
func (d Dir) SetPosition(position string) error {
	return atomicfile.Write(d.path(positionFile), []byte(position+"\n"), 0o600)
}
