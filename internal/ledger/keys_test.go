package ledger_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// succeed makes b claim that its key replaced the key of old after the record lastSize.
func (b *testLedger) succeed(old *testLedger, lastSize int64) *testLedger {
	b.retired = append(slices.Clone(old.retired), ledger.RetiredKey{Key: old.key, LastSize: lastSize})
	copy(b.checkpoints, old.checkpoints[:lastSize/10])
	return b
}

func TestAKeyChangeVerifiesOnlyForWhoeverKnowsTheNewKey(t *testing.T) {
	first := newLedger(t, 1, 50, "bot")
	second := newLedger(t, 2, 50, "bot").succeed(first, 20)
	third := newLedger(t, 3, 50, "bot").succeed(second, 40)
	early, late := first.checkpoints[0].Note, third.checkpoints[4].Note
	whole := third.export(t, 0, 50, 0)
	parts := []string{first.export(t, 0, 20, 0), second.export(t, 20, 30, 0), third.export(t, 30, 50, 0)}

	for _, v := range []ledger.Verifier{
		{Trusted: third.key}, {Trusted: third.key, Saved: early}, {Saved: late}, {Live: true, Saved: early},
	} {
		for _, exports := range [][]string{{whole}, parts} {
			v := v
			Check(t, verifyWith(&v, exports...))
			want := []ledger.KeyChange{
				{After: 20, From: first.key, To: second.key},
				{After: 40, From: second.key, To: third.key},
			}
			Equal(t, "the changes", fmt.Sprint(v.KeyChanges), fmt.Sprint(want))
		}
	}

	// Anyone can do what the holders of the second and third keys did.
	for _, v := range []ledger.Verifier{{Trusted: first.key}, {Saved: early}, {Live: true, Trusted: first.key}} {
		Fails(t, verifyWith(&v, whole), "key changed after record 20", "--key "+third.key.String())
	}
	Fails(t, verify("", parts...), "key changed after record 20")
	Fails(t, verify(early, parts...), "key changed after record 20")
	Fails(t, verify(late, parts[0]), "not signed by this ledger's key")
	Fails(t, verifyWith(&ledger.Verifier{Trusted: newLedger(t, 4, 0, "").key}, whole), "another key")
}

func TestANewKeyCannotVouchForARewrittenHistory(t *testing.T) {
	first := newLedger(t, 1, 50, "bot")
	second, rewritten := newLedger(t, 2, 50, "bot").succeed(first, 20), newLedger(t, 2, 50, "bob").succeed(first, 20)
	trusting := func(saved string) *ledger.Verifier { return &ledger.Verifier{Trusted: second.key, Saved: saved} }
	Fails(t, verifyWith(trusting(""), rewritten.export(t, 0, 50, 0)), "a record from 1 to 10 was changed")
	Fails(t, verifyWith(trusting(first.checkpoints[0].Note), rewritten.export(t, 30, 50, 10)), "not those of the saved")

	// A retired key is not accepted for any checkpoint after its last.
	whole := second.export(t, 0, 50, 0)
	Fails(t, verifyWith(trusting(first.checkpoints[2].Note), whole), "not signed by this ledger's key")
	Fails(t, verifyWith(trusting(""), strings.Replace(whole, `"last_size":20`, `"last_size":30`, 1)), "the manifest")
	keyless := regexp.MustCompile(`\[\{"key":"[^"]*"`).ReplaceAllString(whole, `[{"key":null`)
	Fails(t, verify("", keyless), "first line was changed")

	// The change of key cannot be hidden.
	hidden := regexp.MustCompile(`,"retired_keys":\[.*?\]`).ReplaceAllString(second.export(t, 30, 50, 0), "")
	Fails(t, verify("", strings.Replace(hidden, `"mayfly_ledger":2`, `"mayfly_ledger":1`, 1)), "the manifest")
}

func TestAnExportKeySignsBothEndsOfAnExport(t *testing.T) {
	b, stranger := newLedger(t, 1, 50, "bot"), newLedger(t, 2, 50, "bot")
	key := Must(b.key.NewExportKey(b.sign))(t)
	export := b.write(t, 50, ledger.Export{ExportKey: key, Omitted: 7})
	v := &ledger.Verifier{Trusted: b.key, Saved: b.checkpoints[0].Note}
	Check(t, verifyWith(v, export))
	Equal(t, "the records left out", v.Omitted, 7)
	Contains(t, b.export(t, 0, 50, 0), `{"mayfly_ledger":1,`)

	Fails(t, verify("", strings.Replace(export, `,"omitted":7`, "", 1)), "the manifest")
	Fails(t, verify("", strings.Replace(export, `"after":0`, `"after":10`, 1)), "the manifest")
	cut, _, _ := strings.Cut(export, string(b.entries[40].Record))
	Fails(t, verify("", cut), "record 41")
	uncertified := ledger.Export{ExportKey: Must(stranger.key.NewExportKey(stranger.sign))(t)}
	Fails(t, verify("", b.write(t, 50, uncertified)), "not certified by this ledger's key")
}
