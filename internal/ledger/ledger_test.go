package ledger_test

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/tlog"
	"pgregory.net/rapid"

	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A testLedger is a ledger in memory, with a checkpoint after every tenth record.
type testLedger struct {
	key         *ledger.Key
	retired     []ledger.RetiredKey
	private     ed25519.PrivateKey
	stored      []tlog.Hash
	entries     []ledger.Entry
	checkpoints []ledger.Signed
}

func newLedger(t TB, seed byte, size int64, text string) *testLedger {
	b := &testLedger{private: ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))}
	b.key = Must(ledger.NewKey("mayfly/test", b.private.Public().(ed25519.PublicKey)))(t)
	var tree ledger.Tree
	for seq := int64(1); seq <= size; seq++ {
		record := fmt.Appendf(nil, `{"seq":%d,"agent":%q}`, seq, text)
		b.entries = append(b.entries, ledger.Entry{Seq: seq, Hash: tlog.RecordHash(record), Record: record})
		b.stored = append(b.stored, Must(tree.Add(tlog.RecordHash(record)))(t)...)
		c := Must(tree.Checkpoint())(t)
		Equal(t, "the root", c.Root, Must(tlog.TreeHash(seq, b))(t))
		if seq%10 == 0 {
			b.checkpoints = append(b.checkpoints, Must(b.key.Sign(c, b.sign))(t))
		}
	}
	return b
}

func (b *testLedger) sign(message []byte) ([]byte, error) {
	return ed25519.Sign(b.private, message), nil
}

func (b *testLedger) ReadHashes(indexes []int64) (hashes []tlog.Hash, _ error) {
	for _, i := range indexes {
		hashes = append(hashes, b.stored[i])
	}
	return hashes, nil
}

func (b *testLedger) export(t TB, after, through, known int64) string {
	return b.write(t, through, ledger.Export{Sign: b.sign, After: after, Known: known})
}

func (b *testLedger) write(t TB, through int64, e ledger.Export) string {
	e.Keys = ledger.Keys{Current: b.key, Retired: b.retired}
	e.Last = b.checkpoints[through/10-1]
	var out strings.Builder
	w := Must(ledger.NewWriter(&out, b, e))(t)
	Check(t, w.Write(b.entries[e.After:through], b.checkpoints[e.After/10:through/10]))
	Check(t, w.Flush())
	return out.String()
}

func verify(saved string, exports ...string) error {
	return verifyWith(&ledger.Verifier{Saved: saved}, exports...)
}

func verifyWith(v *ledger.Verifier, exports ...string) error {
	for _, export := range exports {
		if err := v.Read(strings.NewReader(export)); err != nil {
			return err
		}
	}
	return v.Finish()
}

func TestAnyChangeToAnExportIsFoundAtItsPlace(t *testing.T) {
	Seed(t)
	b := newLedger(t, 1, 50, "bot")
	rapid.Check(t, func(t *rapid.T) {
		after := rapid.Int64Range(0, 30).Draw(t, "after")
		export, seq := b.export(t, after, 50, 0), rapid.Int64Range(after+1, 49).Draw(t, "seq")
		fromWindows := "\ufeff" + strings.ReplaceAll(export, "\n", "\r\n") + "\n"
		Check(t, verify("", export, fromWindows, strings.TrimSpace(export)))
		lines := slices.Collect(strings.Lines(export))
		i := slices.IndexFunc(lines, func(l string) bool { return strings.Contains(l, fmt.Sprintf(`"seq":%d,`, seq)) })
		before, rest := strings.Join(lines[:i], ""), strings.Join(lines[i+1:], "")
		twoRecords := strings.Replace(lines[i], `"record":`, `"record":{},"record":`, 1)
		for want, changed := range map[string]string{
			"was changed":             before + strings.Replace(lines[i], "bot", "bob", 1) + rest,
			"was changed ":            before + twoRecords + rest,
			" was changed":            before + strings.Replace(lines[i], `"record":`, `"Record":`, 1) + rest,
			"is missing or was moved": before + rest,
			"is missing or":           before + lines[i+1] + lines[i] + strings.Join(lines[i+2:], ""),
			"is missing: the rest":    before,
			"should be here":          before + lines[i][:40],
		} {
			Fails(t, verify("", changed), fmt.Sprintf("line %d: record %d %s", i+1, seq, strings.TrimSpace(want)))
		}
		// A changed record whose hash was changed to match is found at the next checkpoint.
		forged := fmt.Sprintf(`{"seq":%d,"agent":"bob"}`, seq)
		forgedLine := fmt.Sprintf(`{"hash":"%s","record":%s}`+"\n", tlog.RecordHash([]byte(forged)), forged)
		Fails(t, verify("", before+forgedLine+rest),
			fmt.Sprintf("a record from %d to %d was changed", max(after, (seq-1)/10*10)+1, (seq+9)/10*10))
	})
}

func TestNeitherEndOfAnExportCanBeCutOff(t *testing.T) {
	b := newLedger(t, 1, 50, "bot")
	whole, late := b.export(t, 0, 50, 0), b.export(t, 20, 50, 0)
	_, lateRecords, _ := strings.Cut(late, "\n")
	header, _, _ := strings.Cut(whole, "\n")
	lateStart, _, _ := strings.Cut(late, `"manifest"`)
	_, manifest, _ := strings.Cut(header, `"manifest"`)
	Fails(t, verify("", lateStart+`"manifest"`+manifest+"\n"+lateRecords), "line 1: the manifest is not valid")
	Fails(t, verify("", lateRecords), "line 1: this is not the first line")
	Fails(t, verify("", whole[:strings.LastIndex(whole, `{"checkpoint"`)]), "the last checkpoint was cut off")
	Fails(t, verify("", whole+lateRecords), "this was added")
	longerHeader := strings.Replace(whole, `"key"`, `"record":{"seq":99},"key"`, 1)
	Fails(t, verify("", longerHeader), "line 1: the first line was changed")
	longerCheckpoint := strings.Replace(whole, `{"checkpoint"`, `{"note":"x","checkpoint"`, 1)
	Fails(t, verify("", longerCheckpoint), "the checkpoint after record 10 was changed")
	Fails(t, verify("", ""), "nothing here")
}

func TestASavedCheckpointFindsARewrittenHistory(t *testing.T) {
	b, rewritten, stranger := newLedger(t, 1, 50, "bot"), newLedger(t, 1, 50, "bob"), newLedger(t, 2, 50, "bot")
	saved := b.checkpoints[1].Note
	Check(t, verify(strings.ReplaceAll(saved, "\n", "\r\n"), b.export(t, 0, 50, 0)))
	Check(t, verify(saved, b.export(t, 0, 30, 0), b.export(t, 30, 50, 0)))
	Check(t, verify(saved, b.export(t, 35, 50, 20)))
	for want, exports := range map[string][]string{
		"not those of the saved":       {rewritten.export(t, 0, 50, 0)},
		"are not those of the saved":   {rewritten.export(t, 35, 50, 20)},
		"not those of the export befo": {b.export(t, 0, 30, 0), rewritten.export(t, 25, 50, 0)},
		"not signed by this ledger's":  {stranger.export(t, 0, 50, 0)},
		"another key":                  {b.export(t, 0, 30, 0), stranger.export(t, 30, 50, 0)},
		"record 11 and the rest":       {b.export(t, 0, 10, 0)},
		"give the earlier exports":     {b.export(t, 35, 50, 0)},
		"give them all, in order":      {b.export(t, 0, 20, 0), b.export(t, 21, 50, 0)},
	} {
		Fails(t, verify(saved, exports...), want)
	}
}

func FuzzVerify(f *testing.F) {
	b := newLedger(f, 1, 20, "bot")
	f.Add(b.export(f, 0, 20, 0))
	f.Add(b.export(f, 13, 20, 10))
	f.Add(b.write(f, 20, ledger.Export{ExportKey: Must(b.key.NewExportKey(b.sign))(f), Omitted: 1}))
	f.Add(newLedger(f, 2, 20, "bot").succeed(b, 10).export(f, 0, 20, 0))
	f.Fuzz(func(t *testing.T, export string) {
		v := &ledger.Verifier{Trusted: b.key}
		if verifyWith(v, export) != nil {
			return
		}
		for _, e := range b.entries[v.After:] {
			Contains(t, export, string(e.Record))
		}
	})
}
