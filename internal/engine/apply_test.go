package engine_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestWithNoPolicyTheCAIsNotReady(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "")
	h := f.Health()
	Equal(t, "ready", h.Ready, false)
	Equal(t, "serving", h.Serving, false)
	FailsWith(t, h.Problems[0], ca.NoPolicy)
	_, err := f.start(f.operator, "bot", nil, 0)
	FailsWith(t, err, ca.NoPolicy)
}

func TestRootsLastAsLongAsTheirDestination(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	roots := f.trust("api")
	old := Must(f.issue(bot, engine.Request{Destination: "api"}))(t)
	Check(t, f.apply(basePolicy+"# changed\n"))
	replica := f.replica()
	Equal(t, "roots after a change and a restart", replica.trust("api"), roots)
	Equal(t, "the CA's own root after a restart", string(replica.ServerCertificate().Certificate[1]),
		string(f.ServerCertificate().Certificate[1]))

	FailsWith(t, f.apply(strings.Replace(basePolicy, "ungranted: {kind: x509}", "ungranted: {kind: ssh}", 1)),
		ca.BadPolicy, "a kind never changes")
	without := strings.NewReplacer("  api: {kind: x509}\n", "", "api, ", "").Replace(basePolicy)
	FailsWith(t, f.apply(without), ca.RemovalUnconfirmed, "api")
	FailsWith(t, f.apply(without, "edge"), ca.RemovalUnconfirmed, "api")
	Check(t, f.try(bot, "api"))
	Check(t, f.apply(without, "api"))
	FailsWith(t, f.try(bot, "api"), ca.NotGranted)
	left := Must(as(f, f.operator, func(ctx context.Context, caller *engine.Caller) ([]engine.Rotation, error) {
		return f.Rotations(ctx, caller, "api")
	}))(t)
	Equal(t, "authorities of a removed destination", len(left), 0)

	Check(t, f.apply(basePolicy))
	if f.verify(old, "api") == nil {
		t.Fatal("a destination that came back trusts its old root")
	}
	// The replica has seen none of this, and still holds an intermediate under the old root.
	Check(t, f.verify(Must(replica.issue(bot, engine.Request{Destination: "api"}))(t), "api"))
}

// After a failover to a copy that lagged, the version of the roots repeats values that it had before.
func TestAReplicaDropsARootWhateverTheCountOfChanges(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	Check(t, f.try(bot, "api"))
	Check(t, f.inner.Update(t.Context(), func(tx engine.Tx) error {
		head := Must(tx.Head(t.Context()))(t)
		head.RootVersion -= 3
		return tx.Append(t.Context(), nil, head)
	}))
	other := f.replica()
	Check(t, other.rotate(rotation.ForClients, "api", rotation.Compromise))
	Check(t, other.verify(Must(f.issue(bot, engine.Request{Destination: "api"}))(t), "api"))
}

func TestAFailedApplyLeavesTheOldPolicy(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	next := strings.NewReplacer("destinations:", "destinations:\n  new: {kind: x509}", "[api, ", "[new, ").
		Replace(basePolicy)
	faults := map[ca.Reason]*atomic.Bool{ca.KeysUnavailable: &f.keys.down, ca.StoreUnavailable: &f.store.lose}
	for reason, fault := range faults {
		fault.Store(true)
		FailsWith(t, f.apply(next), reason)
		fault.Store(false)
		Check(t, f.try(bot, "api"))
	}
	Check(t, f.apply(next))
	Check(t, f.apply(next))
	Check(t, f.try(bot, "new"))
	Equal(t, "the version that a record names", f.records(ledger.RecordFilter{})[0].PolicyVersion, 2)
}

func TestAPolicyWithAnUnknownKindOfDestinationIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	state := func() string {
		head := Must(f.store.Head(t.Context()))(t)
		authorities := Must(f.store.Authorities(t.Context()))(t)
		keys := Must(filepath.Glob(filepath.Join(f.dir, "keys", "*.pem")))(t)
		return fmt.Sprintf("head %+v, %d authorities, keys %v", head, len(authorities), keys)
	}
	before := state()

	// The loader refuses an unknown kind, so only a policy that was built in Go can have one.
	source := strings.Replace(basePolicy, "destinations:", "destinations:\n  new: {kind: ssh}\n  odd: {kind: ssh}", 1)
	for _, kind := range []pki.Kind{"kerberos", ""} {
		p := Must(policyfile.Stored([]byte(source), nil))(t)
		p.Destinations["odd"].Kind = kind
		for _, dryRun := range []bool{true, false} {
			_, err := f.ApplyPolicy(t.Context(), f.admin(), p, nil, dryRun)
			FailsWith(t, err, ca.PolicyUnsupported, fmt.Sprintf("kind %q", kind))
			Equal(t, "the store and the keys", state(), before)
		}
	}
	Check(t, f.try(bot, "api"))
}
