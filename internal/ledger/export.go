package ledger

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"

	"golang.org/x/mod/sumdb/tlog"
)

// Version is the latest format of an export. An export that needs none of the [additions] is written in format 1.
const Version = 2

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
	Edge    []tlog.Hash `json:"edge"` // the right edge of the tree of the first After records
	// Manifest signs where the export starts and ends, so that neither end can be cut off.
	Manifest string `json:"manifest"`
	// Proof shows that the export extends a checkpoint from before its start. It is there only if the reader asked.
	Proof tlog.TreeProof `json:"proof,omitempty"`

	additions
}

// additions are the fields of a header that format 1 lacks. The manifest's signature covers them.
type additions struct {
	Retired []RetiredKey `json:"retired_keys,omitempty"`
	// ExportKey is the certificate of the key that signed the manifest, if the ledger's key did not sign it.
	ExportKey string `json:"export_key,omitempty"`
	Omitted   int64  `json:"omitted,omitempty"`
}

func (a additions) version() int {
	if len(a.Retired) == 0 && a.ExportKey == "" && a.Omitted == 0 {
		return 1
	}
	return Version
}

// A line is any line of an export after the header. It holds either a record or a checkpoint of the records so far.
type line struct {
	Hash       tlog.Hash       `json:"hash,omitzero"`
	Record     json.RawMessage `json:"record,omitempty"`
	Checkpoint string          `json:"checkpoint,omitempty"`
}

// recordLine is the format of a record's line. A JSON encoder might change the bytes of the record that were hashed.
const recordLine = `{"hash":"%s","record":%s}`

// manifestOrigin returns the first line of the manifest that key signs for h.
func (h *header) manifestOrigin(key *Key) string {
	origin := fmt.Sprintf("%s/export/after/%d", key.verifier.Name(), h.After)
	if h.version() == 1 {
		return origin
	}
	text, _ := json.Marshal(h.additions) //nolint:errchkjson // No key fails to encode.
	return fmt.Sprintf("%s/with/%x", origin, sha256.Sum256(text))
}

// openManifest verifies that the manifest was signed by key, or by an export key that key has certified. It returns the
// checkpoint at the end of the export.
func (h *header) openManifest(key *Key) (Checkpoint, error) {
	signer := key
	if h.ExportKey != "" {
		var err error
		if signer, err = key.openExportKey(h.ExportKey); err != nil {
			return Checkpoint{}, err
		}
	}
	return signer.openAs(h.manifestOrigin(key), h.Manifest)
}

// An Export says what a [Writer] is to write.
type Export struct {
	Keys Keys
	// Sign signs the manifest with the current key, unless ExportKey is set and signs it instead.
	Sign      SignFunc
	ExportKey *ExportKey

	After   int64  // the seq before the first record
	Last    Signed // the checkpoint at the end
	Omitted int64  // how many records follow Last, if no checkpoint could be signed for them
	Known   int64  // the size of a checkpoint that the reader has, or 0
}

// A Writer writes an export.
type Writer struct{ *bufio.Writer }

// NewWriter starts an export. It writes nothing if it cannot sign.
func NewWriter(w io.Writer, stored tlog.HashReader, e Export) (*Writer, error) {
	key := e.Keys.Current
	end, err := key.Open(e.Last.Note)
	if err != nil {
		return nil, err
	}
	start, err := treeAt(e.After, stored)
	if err != nil {
		return nil, err
	}
	h := header{Key: key.String(), After: e.After, Edge: start.Edge}
	h.Retired = e.Keys.Retired
	h.Omitted = e.Omitted
	signer, sign := key, e.Sign
	if e.ExportKey != nil {
		signer, sign = e.ExportKey.key, e.ExportKey.sign
		h.ExportKey = e.ExportKey.certificate
	}
	h.Version = h.version()
	if 0 < e.Known && e.Known < e.After {
		if h.Proof, err = tlog.ProveTree(end.Size, e.Known, stored); err != nil {
			return nil, err
		}
	}
	if h.Manifest, err = signer.signAs(h.manifestOrigin(key), end, sign); err != nil {
		return nil, err
	}
	out := &Writer{bufio.NewWriterSize(w, 128<<10)}
	if err := json.NewEncoder(out.Writer).Encode(h); err != nil {
		return out, err
	}
	if e.After == end.Size {
		// No record will follow, so write the closing checkpoint now.
		err = out.Write(nil, []Signed{e.Last})
	}
	return out, err
}

// Write adds records and checkpoints. It puts each checkpoint after the last record that the checkpoint covers.
func (w *Writer) Write(entries []Entry, checkpoints []Signed) error {
	for _, entry := range entries {
		for len(checkpoints) > 0 && checkpoints[0].Size < entry.Seq {
			if err := w.writeCheckpoint(checkpoints[0]); err != nil {
				return err
			}
			checkpoints = checkpoints[1:]
		}
		if _, err := fmt.Fprintf(w.Writer, recordLine+"\n", entry.Hash, entry.Record); err != nil {
			return err
		}
	}
	for _, checkpoint := range checkpoints {
		if err := w.writeCheckpoint(checkpoint); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) writeCheckpoint(c Signed) error {
	return json.NewEncoder(w.Writer).Encode(line{Checkpoint: c.Note})
}
