package engine_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestAPolicyFromALaterReleaseShutsOutAgentsAndNotOperators(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	guard := Must(f.guard("api", "server"))(t)
	held := Must(f.issue(bot, engine.Request{Destination: "api"}))(t)
	roots := f.trust("api")
	later := Must(policyfile.Stored([]byte(basePolicy), nil))(t)
	later.Source = []byte(basePolicy + "from_a_later_release: true\n")
	Must(as(f, f.operator, func(ctx context.Context, caller *engine.Caller) (int, error) {
		return f.ApplyPolicy(ctx, caller, later, nil, false)
	}))(t)

	started := f.replica()
	for _, server := range []*fixture{f, started} {
		FailsWith(t, server.try(bot, "api"), ca.PolicyUnsupported, "version 2")
		Contains(t, server.problems(), "cannot read policy version 2")
		Equal(t, "serving", server.Serving(), false)
	}
	Must(started.revoke(engine.ByAgent, "bot"))(t)
	var sent protocol.SerialSet
	for _, entry := range started.catchUp(guard, 0)[0].Revoked {
		sent.Add(entry)
	}
	Equal(t, "the guard is sent the revocation", sent.Has(held.Serial), true)
	Check(t, started.lift(engine.ByAgent, "bot"))

	FailsWith(t, started.apply(strings.ReplaceAll(basePolicy, "ungranted", "renamed")), ca.RemovalUnconfirmed,
		"ungranted")
	Check(t, started.apply(basePolicy))
	Check(t, f.replica().try(bot, "api"))
	Equal(t, "the roots", f.trust("api"), roots)
}

func TestAFeatureWaitsUntilEveryLiveReplicaKnowsIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	older := func() *fixture {
		return f.replica(func(c *engine.Config) {
			c.Name = "older"
			c.PolicyFeatures = slices.DeleteFunc(policyfile.Features(), func(name string) bool {
				return name == "grants.how.quota"
			})
		})
	}
	withQuota := strings.Replace(basePolicy, "login: deploy", "login: deploy, quota: 1", 1)

	stopped := older()
	FailsWith(t, f.apply(withQuota), ca.BadPolicy, "grants.how.quota, which replica older does not know")
	Check(t, stopped.Close(t.Context()))
	Check(t, f.apply(withQuota))
	Check(t, f.apply(basePolicy))

	live := older()
	for range 2 {
		f.advance(40 * time.Second)
		live.Maintain(t.Context())
		f.Maintain(t.Context())
	}
	FailsWith(t, f.apply(withQuota), ca.BadPolicy)
	f.advance(time.Minute) // The older replica has crashed.
	f.Maintain(t.Context())
	Check(t, f.apply(withQuota))
}
