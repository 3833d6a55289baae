package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/keys"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/plumbing/batch"
)

// Config is what a CA is made of.
type Config struct {
	Store Store
	// Shared means that other replicas may write to Store.
	Shared bool
	// Reserve, unless nil, is Store's.
	Reserve Reserve
	Keys    keys.Holder
	// ParsePolicy reads a stored policy's source again.
	ParsePolicy func(source []byte, files map[string]string) (*policy.Policy, error)
	// PolicyFeatures are all that ParsePolicy knows; see [PolicyVersion].
	PolicyFeatures []string

	TrustDomain  string
	Address      string // host:port at which callers reach the CA, or several with commas between
	URL          string // of its HTTPS listener, which starts the issuer of each JWT
	Operators    policy.Principals
	Environments map[string]Environment

	// Announce, unless nil, tells someone of a request that waits for approval.
	Announce func(context.Context, *Approval) error
	// Warnings, unless nil, returns what needs attention in the rest of the server.
	Warnings func() []error

	// ReplaceUnsafeRoot lets Open and Recover replace the CA's own root, or the ledger's key, if
	// it is missing, exportable or expired. After a new root, every home must be pinned again.
	ReplaceUnsafeRoot bool

	Log *slog.Logger     // nil for none
	Now func() time.Time // nil for the system's clock
	// Uptime is a clock that never jumps, or nil for the system's.
	Uptime func() time.Duration
	// Name tells this replica from the others, in messages to operators.
	Name string
}

// A CA issues credentials. It is safe for concurrent use.
type CA struct {
	store         Store
	shared        bool
	reserve       Reserve
	keys          keys.Holder
	parsePolicy   func([]byte, map[string]string) (*policy.Policy, error)
	trustDomain   string
	address       string
	url           string
	operators     policy.Principals
	environments  map[string]Environment
	announcer     func(context.Context, *Approval) error
	otherWarnings func() []error
	log           *slog.Logger
	now           func() time.Time
	clock         clock
	replica       Replica // this one

	commits *batch.Queue[*change]
	heads   *batch.Queue[struct{}] // reads of the head
	latest  atomic.Pointer[Head]   // the newest that the store has shown
	// While these differ, the store has failed since it was last asked, and latest may be out of date.
	storeFailures, checkedFailures atomic.Int64
	behind                         atomic.Pointer[ca.Error] // set for good once the store has lost a commit
	snapshot                       atomic.Pointer[snapshot]
	snapshotMu                     sync.Mutex // held to replace view

	changed atomic.Pointer[chan struct{}] // closed and replaced when the versions do
	watches watches
	stopped chan struct{} // closed when Run is told to stop

	serverCert   atomic.Pointer[serverCert]
	serverCertMu sync.Mutex         // held to replace served
	renewals     singleflight.Group // of issuers, by the root's key name
	newKeys      singleflight.Group // of roots, by the spare key's label
	forgeries    *rate.Limiter
	rates        rates

	checkpointKey  *CheckpointKey                // as it was at start-up, for its Secret
	signing        atomic.Pointer[ledgerSigning] // replaced with sealing held
	checkpointMu   sync.Mutex                    // held to sign a checkpoint
	lastCheckpoint ledger.Checkpoint             // the last that this process has seen
	witnessMu      sync.Mutex                    // held to leave a mark
	witnessed      string                        // the checkpoint that it last left beside the keys
	unannounced    atomic.Pointer[error]         // what became of the last announcements

	maintenanceMu sync.Mutex // held for a round of upkeep
	peers         peers      // owned by tending
	health        atomic.Pointer[Health]
}

// Open returns the CA that cfg.Store holds, and on an empty store makes its
// first root. It fails unless the key holder signs with the CA's own root, and
// the store has all that the mark beside the keys says it had.
func Open(ctx context.Context, cfg Config) (*CA, error) {
	c := newCA(cfg)
	mark, err := c.readWitness(ctx)
	if err == nil {
		err = c.checkNotRestored(ctx, mark)
	}
	if err == nil {
		err = c.setUp(ctx, cfg.ReplaceUnsafeRoot)
	}
	// Later marks are best effort. Without a first, nothing would show that there is a deployment.
	if err == nil && mark == nil {
		err = c.saveWitness(ctx)
	}
	if err != nil {
		return nil, err
	}
	c.maintain(ctx, false)
	return c, nil
}

func newCA(cfg Config) *CA {
	c := &CA{
		store: cfg.Store, shared: cfg.Shared, reserve: cfg.Reserve, keys: cfg.Keys, parsePolicy: cfg.ParsePolicy, trustDomain: cfg.TrustDomain, address: cfg.Address,
		url: cfg.URL, operators: cfg.Operators, environments: cfg.Environments, announcer: cfg.Announce,
		otherWarnings: cfg.Warnings, log: cfg.Log, now: cfg.Now,
		forgeries: rate.NewLimiter(rate.Every(10*time.Second), 60), stopped: make(chan struct{}),
	}
	if c.log == nil {
		c.log = slog.New(slog.DiscardHandler)
	}
	if c.now == nil {
		c.now = time.Now
	}
	c.clock.now, c.clock.uptime = c.now, cfg.Uptime
	if cfg.Uptime == nil {
		started := time.Now()
		c.clock.uptime = func() time.Duration { return time.Since(started) }
	}
	c.replica = Replica{ID: newID(), Name: cfg.Name, Features: cfg.PolicyFeatures}
	c.commits, c.heads = batch.New(maxBatch, c.commitBatch), batch.New(math.MaxInt, c.readHead)
	c.snapshot.Store(&snapshot{policy: &policy.Policy{}, callers: &callerCache{}})
	c.latest.Store(&Head{})
	c.storeFailures.Add(1)
	c.wakeFeeds()
	return c
}

func (c *CA) setUp(ctx context.Context, replaceUnsafeRoot bool) error {
	if err := c.ensureOwnRoot(ctx); err != nil {
		return err
	}
	if err := c.checkOperators(ctx); err != nil {
		return err
	}
	if replaceUnsafeRoot {
		if err := c.replaceLostKeys(ctx); err != nil {
			return err
		}
	}
	if err := c.renewServerCertificate(ctx); err != nil {
		return err
	}
	return c.ensureCheckpointKey(ctx)
}

// checkOperators keeps a key to one role.
func (c *CA) checkOperators(ctx context.Context) error {
	v, err := c.current(ctx)
	if err != nil {
		return err
	}
	for _, p := range c.operators {
		if e, err := findEnrolled(ctx, c.store, p.Key); err != nil {
			return storeError(err)
		} else if e != nil || v.policy.Principals.ByKey(p.Key) != nil {
			return ca.Errorf(ca.KeyInUse, "the key of operator %s belongs to a session, a guard, an approver or a control plane", p.Name).
				WithHint("give the operator a key of its own, from `mayfly keygen --home NEW_DIR`")
		}
	}
	return nil
}

func (c *CA) ensureOwnRoot(ctx context.Context) error {
	v, err := c.current(ctx)
	if err != nil || v.own() != nil {
		return err
	}
	a, err := c.newAuthority(ctx, rotation.ForCA, "", pki.X509, c.now())
	if err != nil {
		return err
	}
	err = c.commit(ctx, func(t *txn) error {
		if t.head.RootVersion != 0 {
			return errConflict
		}
		return t.createAuthority(a, callerCA)
	})
	if errors.Is(err, errConflict) {
		return nil // Another server was first, and its root is the one.
	}
	return err
}

// IsOperator reports whether the key with this fingerprint is an operator's.
func (c *CA) IsOperator(key string) bool { return key != "" && c.operators.ByKey(key) != nil }

// TrustDomain returns the trust domain of the SPIFFE ids in certificates.
func (c *CA) TrustDomain() string { return c.trustDomain }

// Address returns where callers reach the CA; see [Config].
func (c *CA) Address() string { return c.address }

// KeyHolder says where the root keys are.
func (c *CA) KeyHolder() string { return c.keys.String() }

// Explain is [Policy.Explain] for the policy in force, and knows of revocations.
// With the id of a session, it asks about that one, with its anchors and its trail.
func (c *CA) Explain(ctx context.Context, caller *Caller, s *policy.Scenario, session string) (*policy.Explanation, error) {
	if err := c.requireRole(ctx, caller, "Explain", policy.RoleOperator); err != nil {
		return nil, err
	}
	v, trail := caller.snapshot, &policy.Trail{}
	if v.PolicyVersion == 0 {
		return nil, errNoPolicy()
	}
	if v.unreadable != nil {
		return nil, v.unreadable
	}
	var (
		stopped error
		found   *Session
	)
	if session != "" {
		var err error
		if found, trail, err = c.Session(ctx, caller, session); err != nil {
			return nil, err
		}
		s.Session = found.forPolicy()
		stopped = found.checkActive(s.At)
	}
	e, err := v.policy.Explain(s, trail)
	if err != nil {
		return nil, err
	}
	if e.Verdict != policy.Refused {
		stopped = cmp.Or(stopped, checkNotBlocked(v.blocks, s.Session.Agent, s.Destination))
	}
	if stopped != nil {
		return &policy.Explanation{Verdict: policy.Refused, ToAgent: ca.AsError(stopped)}, nil
	}
	var r ledger.Record
	c.addOverridden(&r, e.Evaluation)
	if e.Refusal != nil {
		c.addRefusal(&r, e.Refusal)
	}
	e.Redacted = r.Details
	if session != "" && e.Verdict != policy.Refused {
		e.TTL = min(e.TTL, found.ExpiresAt.Sub(s.At).Truncate(time.Second))
	}
	return e, nil
}

// identify returns the one principal or workload that a token stands for. As a
// key has one role, so has a token: a rule that is too wide must not make an
// agent an operator. Only an approver can be several.
func (c *CA) identify(rules *policy.Policy, token *policy.IdentityToken) (principals []*policy.Principal, workload *policy.Workload, err error) {
	var names []string
	var unverified error // why a rule whose claims match does not count
	for _, p := range slices.Concat(c.operators, rules.Principals) {
		if !p.Identity.Matches(token) {
			continue
		}
		if err := token.CheckEmail(p.Identity.ClaimNames()); err != nil {
			unverified = err
			continue
		}
		if principals = append(principals, p); len(principals) == 1 || p.Role != policy.RoleApprover || principals[0].Role != policy.RoleApprover {
			names = append(names, string(p.Role)+" "+p.Name)
		}
	}
	for _, w := range rules.Workloads {
		if !w.Matches(token) {
			continue
		}
		claims := slices.Concat(w.ClaimNames(), w.Instance, slices.Collect(maps.Values(w.Anchors)))
		if err := token.CheckEmail(claims); err != nil {
			unverified = err
			continue
		}
		if workload == nil || workload.Agent != w.Agent {
			workload, names = w, append(names, "a workload of "+w.Agent)
		}
	}
	switch len(names) {
	case 0:
		if unverified != nil {
			return nil, nil, unverified
		}
		return nil, nil, ca.Errorf(ca.UnknownCaller, "the token of issuer %s is genuine, but its claims are nobody's", token.Issuer).
			WithHint("have an operator compare them with `claims` in the policy or in mayfly.yaml")
	case 1:
		return principals, workload, nil
	default:
		return nil, nil, ca.Errorf(ca.UnknownCaller, "the token stands for both %s and %s", names[0], names[1]).
			WithHint("have an operator tell them apart, by a further claim or by an issuer entry with another audience")
	}
}

// newID returns 128 random bits that are also a valid name.
func newID() string { return strings.ToLower(rand.Text()) }

func (c *CA) newToken() ca.Token {
	return ca.Token{Address: c.address, Pins: c.serverCert.Load().pins, Secret: rand.Text()}
}
