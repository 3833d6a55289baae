package ledger

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"

	"golang.org/x/mod/sumdb/tlog"
)

// Version is that of the export's format.
const Version = 1

// PruneEvent is that of the record which says, as "through", up to which seq records were removed.
const PruneEvent = "ledger.prune"

// An Entry is a record as it was hashed.
type Entry struct {
	Seq    int64
	Hash   tlog.Hash
	Record []byte
}

// A header is an export's first line.
type header struct {
	Version int         `json:"mayfly_ledger"`
	Key     string      `json:"key"`
	After   int64       `json:"after"`
	Edge    []tlog.Hash `json:"edge"` // of the tree at After
	// Manifest signs where the export starts and ends, so that neither end can be cut off.
	Manifest string `json:"manifest"`
	// Proof shows that the export extends a checkpoint from before its start, if that was asked for.
	Proof tlog.TreeProof `json:"proof,omitempty"`
}

// A line is any other: a record, or a checkpoint of the records so far.
type line struct {
	Hash       tlog.Hash       `json:"hash,omitzero"`
	Record     json.RawMessage `json:"record,omitempty"`
	Checkpoint string          `json:"checkpoint,omitempty"`
}

// recordLine stands in for an encoder, which might spell the record otherwise than it was hashed.
const recordLine = `{"hash":"%s","record":%s}`

func (k *Key) manifestOrigin(after int64) string {
	return fmt.Sprintf("%s/export/after/%d", k.verifier.Name(), after)
}

// A Writer writes an export.
type Writer struct{ *bufio.Writer }

// NewWriter starts an export of the records after a seq, up to last. Known is
// the size of a checkpoint that the reader has, or 0.
func NewWriter(w io.Writer, key *Key, sign SignFunc, stored tlog.HashReader, last Signed, after, known int64) (*Writer, error) {
	end, err := key.Open(last.Note)
	if err != nil {
		return nil, err
	}
	start, err := treeAt(after, stored)
	if err != nil {
		return nil, err
	}
	h := header{Version: Version, Key: key.String(), After: after, Edge: start.Edge}
	if 0 < known && known < after {
		if h.Proof, err = tlog.ProveTree(end.Size, known, stored); err != nil {
			return nil, err
		}
	}
	if h.Manifest, err = key.signAs(key.manifestOrigin(after), end, sign); err != nil {
		return nil, err
	}
	out := &Writer{bufio.NewWriterSize(w, 128<<10)}
	if err = json.NewEncoder(out.Writer).Encode(h); after == end.Size && err == nil {
		err = out.Write(nil, []Signed{last})
	}
	return out, err
}

// Write adds records, and each checkpoint after the last record that it covers.
func (w *Writer) Write(entries []Entry, checkpoints []Signed) (err error) {
	for len(entries)+len(checkpoints) > 0 && err == nil {
		if len(entries) == 0 || len(checkpoints) > 0 && checkpoints[0].Size < entries[0].Seq {
			err, checkpoints = json.NewEncoder(w.Writer).Encode(line{Checkpoint: checkpoints[0].Note}), checkpoints[1:]
			continue
		}
		_, err = fmt.Fprintf(w.Writer, recordLine+"\n", entries[0].Hash, entries[0].Record)
		entries = entries[1:]
	}
	return err
}
