package ledger

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
)

// maxLine has room for the longest record, that of a command of control characters.
const maxLine = 4 << 20

// A Fault is the first place at which an export is not what the CA signed.
type Fault struct {
	Line    int64 // 0 if the export is no file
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
	Key            *Key        // of the last export
	KeyChanges     []KeyChange // oldest first, as that key tells them
	After, Through int64
	Checkpoint     string // at Through
	Pruned         int64  // the most that its records say was pruned
	Omitted        int64  // records that the CA had after Through, and could not sign
}

// A Verifier checks one export, or several that follow each other, in constant memory.
type Verifier struct {
	Saved   string // a checkpoint that they must agree with, or ""
	Trusted *Key   // the key that the last export must have, or nil
	// Live means that the export comes straight from the CA, whose word on its present key is good.
	Live     bool
	Progress func(done, total int64)

	// Report covers all the exports so far. Nothing in it is tied to Saved or Trusted until Finish succeeds.
	Report

	savedMet bool
	savedErr error // why Saved is not of the keys so far
	savedKey *Key  // that signed Saved
	firstKey *Key  // of the first export
}

// A pass is the reading of one export.
type pass struct {
	*Verifier

	keys   Keys
	tree   Tree
	end    Checkpoint
	signed int64 // up to where the records are known to be good
	// earlier are checkpoints from elsewhere, which the tree must pass through.
	earlier map[string]Checkpoint
}

const (
	theSaved    = "the saved checkpoint"
	thePrevious = "the export before"
)

// Read checks the next export. Its error is a [*Fault] unless r itself failed.
func (v *Verifier) Read(r io.Reader) error {
	p, lines, number := &pass{Verifier: v, earlier: map[string]Checkpoint{}}, bufio.NewScanner(textfile.NewReader(r)), int64(0)
	lines.Buffer(make([]byte, 64<<10), maxLine)
	closed, take := false, p.begin
	for lines.Scan() {
		number++
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		var err error
		if closed, err = take(lines.Bytes()); err != nil {
			fault := &Fault{number, err.Error()}
			if json.Valid(lines.Bytes()) {
				return fault
			}
			return blame(lines.Err(), fault)
		}
		take = p.next
	}
	switch {
	case p.end.Size == 0:
		return blame(lines.Err(), &Fault{number + 1, "there is nothing here; give a file that `mayfly audit export` wrote"})
	case p.tree.Size < p.end.Size:
		return blame(lines.Err(), &Fault{number + 1, fmt.Sprintf("record %d is missing: the rest, up to %d, was cut off", p.tree.Size+1, p.end.Size)})
	case !closed:
		return blame(lines.Err(), &Fault{number + 1, "the last checkpoint was cut off"})
	}
	v.Through = p.end.Size
	return lines.Err()
}

// blame spares a line that a failing reader has cut short.
func blame(readErr error, f *Fault) error {
	if errors.Is(readErr, bufio.ErrTooLong) {
		f.Problem = "this line is longer than any record"
	} else if readErr != nil {
		return readErr
	}
	return f
}

// Finish fails unless the exports that were read are of the ledger that the caller knows.
func (v *Verifier) Finish() error {
	if v.savedErr != nil {
		return v.savedErr
	}
	if err := v.checkKey(); err != nil {
		return err
	}
	switch size, _ := SizeOf(v.Saved); {
	case v.Saved == "" || v.savedMet:
		return nil
	case size > v.Through:
		return fmt.Errorf("the saved checkpoint has %d records, and these end at %d: they are older than it, or record %d and the rest were cut off", size, v.Through, v.Through+1)
	default:
		return fmt.Errorf("the saved checkpoint has %d records, and these start at %d: give the earlier exports too, in order", size, v.After+1)
	}
}

// checkKey fails unless the caller has reason to trust the last export's key. Anyone can
// make a key, copy a ledger's records, and claim that the new key has replaced the real one.
func (v *Verifier) checkKey() error {
	known := cmp.Or(v.Trusted, v.savedKey, v.firstKey)
	if known == nil || known.Equal(v.Key) || v.Live && v.Trusted == nil {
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

// takeSaved has the pass meet the saved checkpoint. One that is past this export's end may be by a later key.
func (p *pass) takeSaved(h *header) error {
	saved, err := p.keys.Open(p.Saved)
	if err != nil {
		p.savedErr = fmt.Errorf("the saved checkpoint does not hold: %w", err)
		if size, _ := SizeOf(p.Saved); size > p.end.Size {
			return nil
		}
		return p.savedErr
	}
	p.savedKey, p.savedErr = p.keys.at(saved.Size), nil
	p.earlier[theSaved] = saved
	if h.Proof != nil && saved.Size < h.After {
		if p.savedMet = p.end.extends(saved, h.Proof); !p.savedMet {
			return fmt.Errorf("the first %d records are not those of the saved checkpoint", saved.Size)
		}
	}
	return nil
}

func (p *pass) begin(text []byte) (_ bool, err error) {
	var h header
	switch {
	case json.Unmarshal(text, &h) != nil || h.Version == 0:
		return false, errors.New("this is not the first line of an export; give a whole file that `mayfly audit export` wrote")
	case h.Version > Version:
		return false, fmt.Errorf("a later Mayfly wrote this (format %d); verify it with that release", h.Version)
	case !asWritten(text, h), h.Version != h.version(),
		slices.ContainsFunc(h.Retired, func(r RetiredKey) bool { return r.Key == nil }):
		return false, errors.New("the first line was changed")
	}
	key, err := ParseKey(h.Key)
	if err != nil {
		return false, err
	}
	if p.end, err = h.openManifest(key); err != nil {
		return false, fmt.Errorf("the manifest does not hold: %w", err)
	}
	p.keys, p.tree, p.signed = Keys{Current: key, Retired: h.Retired}, Tree{h.After, h.Edge}, h.After
	if !p.keys.at(p.end.Size).Equal(key) {
		return false, errors.New("the export's end is not signed by its own key")
	}

	switch {
	case p.Checkpoint == "":
		p.After, p.firstKey = h.After, key
	case h.After > p.Through || p.end.Size < p.Through:
		return false, fmt.Errorf("this has the records %d to %d, and the export before ends at %d; give them all, in order", h.After+1, p.end.Size, p.Through)
	default:
		if p.earlier[thePrevious], err = p.keys.Open(p.Checkpoint); err != nil {
			return false, fmt.Errorf("this is the ledger of another key, %q", h.Key)
		}
	}
	p.Key, p.KeyChanges, p.Omitted = key, p.keys.changes(), h.Omitted
	if p.Saved != "" {
		if err := p.takeSaved(&h); err != nil {
			return false, err
		}
	}
	return false, p.compare()
}

// asWritten reports whether text is the one spelling of v. Go's JSON ignores case
// and unknown keys, so any other could say something else to another reader.
func asWritten(text []byte, v any) bool {
	written, err := json.Marshal(v)
	return err == nil && bytes.Equal(bytes.TrimSpace(text), written)
}

// next takes a line, and reports whether it is the one that closes the export.
func (p *pass) next(text []byte) (bool, error) {
	var l line
	seq := p.tree.Size + 1
	switch err := json.Unmarshal(text, &l); {
	case err != nil || (l.Record == nil) == (l.Checkpoint == ""):
		return false, fmt.Errorf("record %d should be here, and this is neither a record nor a checkpoint", seq)
	case l.Checkpoint != "" && !asWritten(text, line{Checkpoint: l.Checkpoint}):
		return false, fmt.Errorf("the checkpoint after record %d was changed", p.tree.Size)
	case l.Checkpoint != "":
		return p.checkpoint(l.Checkpoint)
	case seq > p.end.Size:
		return false, fmt.Errorf("the export was signed up to record %d, and this was added", p.end.Size)
	case !bytes.Equal(bytes.TrimSpace(text), fmt.Appendf(nil, recordLine, l.Hash, l.Record)), tlog.RecordHash(l.Record) != l.Hash:
		return false, fmt.Errorf("record %d was changed", seq)
	case !bytes.HasPrefix(l.Record, fmt.Appendf(nil, `{"seq":%d,`, seq)):
		return false, fmt.Errorf("record %d is missing or was moved: another is in its place", seq)
	}
	if bytes.Contains(l.Record, []byte(`"event":"`+EventLedgerPrune+`"`)) {
		var r struct{ Details struct{ Through string } }
		_ = json.Unmarshal(l.Record, &r)
		p.Pruned, _ = strconv.ParseInt(r.Details.Through, 10, 64)
	}
	if _, err := p.tree.Add(l.Hash); err != nil {
		return false, err
	}
	if p.Progress != nil {
		p.Progress(seq-p.After, p.end.Size-p.After)
	}
	return false, p.compare()
}

func (p *pass) checkpoint(text string) (bool, error) {
	claimed, err := p.keys.Open(text)
	if err != nil {
		return false, fmt.Errorf("the checkpoint after record %d does not hold: %w", p.tree.Size, err)
	}
	actual, err := p.tree.Checkpoint()
	switch {
	case err != nil:
		return false, err
	case claimed.Size > actual.Size:
		return false, fmt.Errorf("record %d is missing or was moved: the checkpoint of %d records is in its place", actual.Size+1, claimed.Size)
	case claimed.Size < actual.Size:
		return false, fmt.Errorf("the checkpoint of %d records was moved to after record %d", claimed.Size, actual.Size)
	case claimed != actual || actual.Size == p.end.Size && actual != p.end:
		return false, fmt.Errorf("a record from %d to %d was changed, and its hash with it: they are not those that the CA signed", p.signed+1, actual.Size)
	}
	p.signed = actual.Size
	if actual == p.end {
		p.Checkpoint = text
	}
	return actual == p.end, nil
}

// compare holds the tree to each checkpoint from elsewhere that is of its size.
func (p *pass) compare() error {
	for name, earlier := range p.earlier {
		if earlier.Size != p.tree.Size {
			continue
		}
		if actual, err := p.tree.Checkpoint(); err != nil || actual != earlier {
			return fmt.Errorf("the first %d records are not those of %s", earlier.Size, name)
		}
		p.savedMet = p.savedMet || name == theSaved
	}
	return nil
}
