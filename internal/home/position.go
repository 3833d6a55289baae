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

// Position returns the latest position in the CA's ledger that this home has stored, or "" if it has none.
func (d Dir) Position() string {
	text, _ := textfile.ReadFile(d.path(positionFile), maxPosition)
	position := strings.TrimSpace(string(text))
	// The position is sent in a header, where the text of a damaged file would make every stream fail.
	if strings.Trim(position, "0123456789abcdef .") != "" {
		return ""
	}
	return position
}

// SetPosition stores the value that [Dir.Position] returns.
func (d Dir) SetPosition(position string) error {
	return atomicfile.Write(d.path(positionFile), []byte(position+"\n"), 0o600)
}
