package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/mod/sumdb/tlog"
)

// An exportReader checks the lines of one export for a [Verifier].
type exportReader struct {
	*Verifier

	keys   Keys
	tree   Tree       // the tree of the records so far
	end    Checkpoint // where the manifest says that the export ends
	signed int64      // the seq up to which a checkpoint has proved the records

	// The tree must match these checkpoints when it reaches their size. Either may be nil.
	saved    *Checkpoint // the verifier's saved checkpoint
	previous *Checkpoint // the end of the export before this one

	hasHeader bool
	closed    bool // whether the latest line was the checkpoint at the end
}

func (r *exportReader) readLine(text []byte) error {
	if !r.hasHeader {
		r.hasHeader = true
		return r.readHeader(text)
	}
	var l line
	err := json.Unmarshal(text, &l)
	isRecord, isCheckpoint := l.Record != nil, l.Checkpoint != ""
	if err != nil || isRecord == isCheckpoint {
		return fmt.Errorf("record %d should be here, and this is neither a record nor a checkpoint", r.tree.Size+1)
	}
	if isRecord {
		return r.readRecord(text, &l)
	}
	if !isCanonical(text, line{Checkpoint: l.Checkpoint}) {
		return fmt.Errorf("the checkpoint after record %d was changed", r.tree.Size)
	}
	return r.readCheckpoint(l.Checkpoint)
}

// checkComplete fails if the lines so far are not a whole export.
func (r *exportReader) checkComplete() error {
	switch {
	case r.end.Size == 0:
		return errors.New("there is nothing here; give a file that `mayfly audit export` wrote")
	case r.tree.Size < r.end.Size:
		return fmt.Errorf("record %d is missing: the rest, up to %d, was cut off", r.tree.Size+1, r.end.Size)
	case !r.closed:
		return errors.New("the last checkpoint was cut off")
	default:
		return nil
	}
}

func parseHeader(text []byte) (*header, error) {
	var h header
	if err := json.Unmarshal(text, &h); err != nil || h.Version == 0 {
		return nil, errors.New("this is not the first line of an export; " +
			"give a whole file that `mayfly audit export` wrote")
	}
	if h.Version > Version {
		return nil, fmt.Errorf("a later Mayfly wrote this (format %d); verify it with that release", h.Version)
	}
	lacksAKey := slices.ContainsFunc(h.Retired, func(retired RetiredKey) bool { return retired.Key == nil })
	if !isCanonical(text, h) || h.Version != h.version() || lacksAKey {
		return nil, errors.New("the first line was changed")
	}
	return &h, nil
}

// isCanonical reports whether text is exactly what encoding v gives. Go's JSON decoder ignores case and unknown keys,
// so any other text could mean something else to another program.
func isCanonical(text []byte, v any) bool {
	written, err := json.Marshal(v)
	return err == nil && bytes.Equal(bytes.TrimSpace(text), written)
}

func (r *exportReader) readHeader(text []byte) error {
	h, err := parseHeader(text)
	if err != nil {
		return err
	}
	key, err := ParseKey(h.Key)
	if err != nil {
		return err
	}
	if r.end, err = h.openManifest(key); err != nil {
		return fmt.Errorf("the manifest is not valid: %w", err)
	}
	r.keys = Keys{Current: key, Retired: h.Retired}
	r.tree = Tree{Size: h.After, Edge: h.Edge}
	r.signed = h.After
	if !r.keys.at(r.end.Size).Equal(key) {
		return errors.New("the export's end is not signed by its own key")
	}

	if isFirstExport := r.Checkpoint == ""; isFirstExport {
		r.After = h.After
		r.firstKey = key
	} else if err := r.expectPrevious(h); err != nil {
		return err
	}
	r.Key = key
	r.KeyChanges = r.keys.changes()
	r.Omitted = h.Omitted
	if r.Saved != "" {
		if err := r.expectSaved(h); err != nil {
			return err
		}
	}
	return r.checkExpected()
}

// expectPrevious requires this export to continue the export before it. The two may overlap.
func (r *exportReader) expectPrevious(h *header) error {
	if h.After > r.Through || r.end.Size < r.Through {
		return fmt.Errorf("this has the records %d to %d, and the export before ends at %d; give them all, in order",
			h.After+1, r.end.Size, r.Through)
	}
	previous, err := r.keys.Open(r.Checkpoint)
	if err != nil {
		return fmt.Errorf("this is the ledger of another key, %q", h.Key)
	}
	r.previous = &previous
	return nil
}

// expectSaved requires this export to agree with the saved checkpoint.
func (r *exportReader) expectSaved(h *header) error {
	saved, err := r.keys.Open(r.Saved)
	if err != nil {
		r.savedErr = fmt.Errorf("the saved checkpoint is not valid: %w", err)
		if size, _ := SizeOf(r.Saved); size > r.end.Size {
			return nil // A later export may bring the key that signed the checkpoint.
		}
		return r.savedErr
	}
	r.savedErr = nil
	r.savedKey = r.keys.at(saved.Size)
	r.saved = &saved
	if h.Proof != nil && saved.Size < h.After {
		r.savedMatched = r.end.extends(saved, h.Proof)
		if !r.savedMatched {
			return fmt.Errorf("the first %d records are not those of the saved checkpoint", saved.Size)
		}
	}
	return nil
}

func (r *exportReader) readRecord(text []byte, l *line) error {
	r.closed = false
	seq := r.tree.Size + 1
	if seq > r.end.Size {
		return fmt.Errorf("the export was signed up to record %d, and this was added", r.end.Size)
	}
	canonical := bytes.Equal(bytes.TrimSpace(text), fmt.Appendf(nil, recordLine, l.Hash, l.Record))
	if !canonical || tlog.RecordHash(l.Record) != l.Hash {
		return fmt.Errorf("record %d was changed", seq)
	}
	if !bytes.HasPrefix(l.Record, fmt.Appendf(nil, `{"seq":%d,`, seq)) {
		return fmt.Errorf("record %d is missing or was moved: another is in its place", seq)
	}
	if bytes.Contains(l.Record, []byte(`"event":"`+EventLedgerPrune+`"`)) {
		var prune struct{ Details struct{ Through string } }
		_ = json.Unmarshal(l.Record, &prune)
		r.Pruned, _ = strconv.ParseInt(prune.Details.Through, 10, 64)
	}
	if _, err := r.tree.Add(l.Hash); err != nil {
		return err
	}
	if r.Progress != nil {
		r.Progress(seq-r.After, r.end.Size-r.After)
	}
	return r.checkExpected()
}

func (r *exportReader) readCheckpoint(text string) error {
	claimed, err := r.keys.Open(text)
	if err != nil {
		return fmt.Errorf("the checkpoint after record %d is not valid: %w", r.tree.Size, err)
	}
	actual, err := r.tree.Checkpoint()
	if err != nil {
		return err
	}
	contradictsManifest := actual.Size == r.end.Size && actual != r.end
	switch {
	case claimed.Size > actual.Size:
		return fmt.Errorf("record %d is missing or was moved: the checkpoint of %d records is in its place",
			actual.Size+1, claimed.Size)
	case claimed.Size < actual.Size:
		return fmt.Errorf("the checkpoint of %d records was moved to after record %d", claimed.Size, actual.Size)
	case claimed != actual || contradictsManifest:
		return fmt.Errorf("a record from %d to %d was changed, and its hash with it: "+
			"they are not those that the CA signed", r.signed+1, actual.Size)
	}
	r.signed = actual.Size
	r.closed = actual == r.end
	if r.closed {
		r.Checkpoint = text
	}
	return nil
}

// checkExpected compares the tree with the saved and the previous checkpoint, if it has reached the size of either.
func (r *exportReader) checkExpected() error {
	if r.saved != nil && r.saved.Size == r.tree.Size {
		if err := r.checkTreeIs(*r.saved, "the saved checkpoint"); err != nil {
			return err
		}
		r.savedMatched = true
	}
	if r.previous != nil && r.previous.Size == r.tree.Size {
		return r.checkTreeIs(*r.previous, "the export before")
	}
	return nil
}

func (r *exportReader) checkTreeIs(want Checkpoint, name string) error {
	if actual, err := r.tree.Checkpoint(); err != nil || actual != want {
		return fmt.Errorf("the first %d records are not those of %s", want.Size, name)
	}
	return nil
}
