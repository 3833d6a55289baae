package ledger

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
)

// maxLine has room for the longest possible record, which holds an SSH command made of escaped control characters.
const maxLine = 4 << 20

// A Fault is the first place at which an export is not what the CA signed.
type Fault struct {
	Line    int64 // 0 if the export was not read from a file
	Problem string
}

func (f *Fault) Error() string {
	if f.Line == 0 {
		return f.Problem
	}
	return fmt.Sprintf("line %d: %s", f.Line, f.Problem)
}

// A Report says what an export was found to hold.
type Report struct {
	Key            *Key        // the current key of the last export
	KeyChanges     []KeyChange // oldest first, as the last export states them
	After, Through int64       // The records are those from After+1 to Through.
	Checkpoint     string      // the signed checkpoint at Through
	Pruned         int64       // the seq up to which the CA had pruned, according to these records
	Omitted        int64       // how many records the CA had after Through, and could not sign
}

// A Verifier checks one export, or several that follow each other, in constant memory.
type Verifier struct {
	Saved   string // a signed checkpoint that the exports must agree with, or ""
	Trusted *Key   // the key that the last export must have, or nil
	// Live means that the export comes straight from the CA, so the current key that it names can be trusted.
	Live     bool
	Progress func(done, total int64)

	// Report covers all the exports so far. Its content is not proved against Saved or Trusted until Finish succeeds.
	Report

	savedMatched bool  // whether an export has been proved to agree with Saved
	savedErr     error // why none of the keys so far verifies Saved
	savedKey     *Key  // the key that signed Saved
	firstKey     *Key  // the current key of the first export
}

// Read checks the next export. Its error is a [*Fault] unless r itself failed.
func (v *Verifier) Read(r io.Reader) error {
	export := &exportReader{Verifier: v}
	lines := bufio.NewScanner(textfile.NewReader(r))
	lines.Buffer(make([]byte, 64<<10), maxLine)
	var number int64
	for lines.Scan() {
		number++
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		if err := export.readLine(lines.Bytes()); err != nil {
			fault := &Fault{Line: number, Problem: err.Error()}
			if json.Valid(lines.Bytes()) {
				return fault
			}
			return faultOrReadError(fault, lines.Err())
		}
	}
	if err := export.checkComplete(); err != nil {
		return faultOrReadError(&Fault{Line: number + 1, Problem: err.Error()}, lines.Err())
	}
	v.Through = export.end.Size
	return lines.Err()
}

// faultOrReadError returns the read error if there is one, because a line that a failing reader has cut short is not
// the export's fault.
func faultOrReadError(f *Fault, readErr error) error {
	if errors.Is(readErr, bufio.ErrTooLong) {
		f.Problem = "this line is longer than any record"
	} else if readErr != nil {
		return readErr
	}
	return f
}

// Finish fails unless the exports that were read belong to the ledger that the caller knows.
func (v *Verifier) Finish() error {
	if v.savedErr != nil {
		return v.savedErr
	}
	if err := v.checkKey(); err != nil {
		return err
	}
	if v.Saved == "" || v.savedMatched {
		return nil
	}
	size, _ := SizeOf(v.Saved)
	if size > v.Through {
		return fmt.Errorf("the saved checkpoint has %d records, and these end at %d: "+
			"they are older than it, or record %d and the rest were cut off", size, v.Through, v.Through+1)
	}
	return fmt.Errorf("the saved checkpoint has %d records, and these start at %d: "+
		"give the earlier exports too, in order", size, v.After+1)
}

// checkKey fails unless the caller has reason to trust the last export's key. Anyone can make a key, copy a ledger's
// records, and claim that the new key has replaced the real key.
func (v *Verifier) checkKey() error {
	known := cmp.Or(v.Trusted, v.savedKey, v.firstKey)
	trustsTheCA := v.Live && v.Trusted == nil
	if known == nil || known.Equal(v.Key) || trustsTheCA {
		return nil
	}
	for _, change := range v.KeyChanges {
		if change.From.Equal(known) {
			return fmt.Errorf("it says that its %s, and the old key cannot confirm that; "+
				"if the CA's operator does, give --key %s", change, v.Key)
		}
	}
	return fmt.Errorf("this is the ledger of another key, %q", v.Key)
}
