package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"math"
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
	// Reserve is the disk space that Store keeps free. It may be nil.
	Reserve Reserve
	Keys    keys.Holder
	// Witnesses must be kept apart from Store, so that restoring a backup of the database does not take it back.
	Witnesses keys.WitnessStore
	// ParsePolicy reads the source of a stored policy.
	ParsePolicy func(source []byte, files map[string]string) (*policy.Policy, error)
	// PolicyFeatures are the parts of the policy language that ParsePolicy knows.
	PolicyFeatures []string

	TrustDomain  string
	Address      string // host:port at which callers reach the CA, or several with commas between
	URL          string // of the HTTPS listener; the iss claim of each JWT starts with it
	Operators    policy.Principals
	Environments map[string]Environment

	// Announce tells someone about a request that waits for approval. It may be nil.
	Announce func(context.Context, *Approval) error
	// Warnings returns what needs attention in the rest of the server. It may be nil.
	Warnings func() []error

	// ReplaceUnsafeRoot lets Open and Recover replace the CA's own root, or the ledger's key, if that key
	// is missing, exportable or expired. After a new root, every home must be pinned again.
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
	// These come from the Config.
	store         Store
	shared        bool
	reserve       Reserve
	keys          keys.Holder
	witnesses     keys.WitnessStore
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
	replica       Replica // this process

	commits *batch.Queue[*change]
	heads   *batch.Queue[struct{}] // reads of the head
	latest  atomic.Pointer[Head]   // the newest head that the store has shown
	// While these two differ, the store has failed since the head was last read, and latest may be stale.
	storeFailures, checkedFailures atomic.Int64
	// behind is set for good once the store is found to have lost a commit.
	behind     atomic.Pointer[ca.Error]
	snapshot   atomic.Pointer[snapshot]
	snapshotMu sync.Mutex // held to replace snapshot

	changed atomic.Pointer[chan struct{}] // closed and replaced when the versions change
	watches watches
	stopped chan struct{} // closed when Run is told to stop

	serverCert   atomic.Pointer[serverCert]
	serverCertMu sync.Mutex         // held to replace serverCert
	renewals     singleflight.Group // of intermediates, by the name of the root's key
	newKeys      singleflight.Group // of root keys, by the label of the spare key
	badWebhooks  *rate.Limiter      // limits how many refused webhooks are recorded
	rates        rates

	checkpointKey  *CheckpointKey                // as it was at start-up, for its Secret
	signing        atomic.Pointer[ledgerSigning] // replaced with checkpointMu held
	checkpointMu   sync.Mutex                    // held to sign a checkpoint
	lastCheckpoint ledger.Checkpoint             // the last that this process has seen; checkpointMu owns it
	witnessMu      sync.Mutex                    // held to save the witness
	witnessed      string                        // the checkpoint that was saved last; witnessMu owns it

	announceErr atomic.Pointer[error] // the outcome of the last round of announcements

	maintenanceMu sync.Mutex // held for a round of maintenance
	peers         peers      // maintenanceMu owns it
	health        atomic.Pointer[Health]
}

// Open returns the CA that cfg.Store holds. On an empty store it makes the CA's first root. It fails unless the
// key holder can sign with the CA's own root, and the store has every record that the witness knows of.
func Open(ctx context.Context, cfg Config) (*CA, error) {
	c := newCA(cfg)
	w, err := c.readWitness(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.checkNotRestored(ctx, w); err != nil {
		return nil, err
	}
	if err := c.setUp(ctx, cfg.ReplaceUnsafeRoot); err != nil {
		return nil, err
	}
	// Later witnesses are best effort. The first is not, since nothing else shows that a deployment exists.
	if w == nil {
		if err := c.saveWitness(ctx); err != nil {
			return nil, err
		}
	}
	c.maintain(ctx, false)
	return c, nil
}

func newCA(cfg Config) *CA {
	c := &CA{
		store:         cfg.Store,
		shared:        cfg.Shared,
		reserve:       cfg.Reserve,
		keys:          cfg.Keys,
		witnesses:     cfg.Witnesses,
		parsePolicy:   cfg.ParsePolicy,
		trustDomain:   cfg.TrustDomain,
		address:       cfg.Address,
		url:           cfg.URL,
		operators:     cfg.Operators,
		environments:  cfg.Environments,
		announcer:     cfg.Announce,
		otherWarnings: cfg.Warnings,
		log:           cfg.Log,
		now:           cfg.Now,
		replica:       Replica{ID: newID(), Name: cfg.Name, Features: cfg.PolicyFeatures},
		badWebhooks:   rate.NewLimiter(rate.Every(10*time.Second), 60),
		stopped:       make(chan struct{}),
	}
	if c.log == nil {
		c.log = slog.New(slog.DiscardHandler)
	}
	if c.now == nil {
		c.now = time.Now
	}
	c.clock.now = c.now
	c.clock.uptime = cfg.Uptime
	if cfg.Uptime == nil {
		started := time.Now()
		c.clock.uptime = func() time.Duration { return time.Since(started) }
	}
	c.commits = batch.New(maxBatch, c.commitBatch)
	c.heads = batch.New(math.MaxInt, c.readHead)
	c.snapshot.Store(&snapshot{policy: &policy.Policy{}, callers: &callerCache{}})
	c.latest.Store(&Head{})
	c.storeFailures.Add(1) // The first request must read the head.
	c.notifyChange()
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

// checkOperators fails if an operator's key has another role too.
func (c *CA) checkOperators(ctx context.Context) error {
	snap, err := c.current(ctx)
	if err != nil {
		return err
	}
	for _, p := range c.operators {
		e, err := findEnrolled(ctx, c.store, p.Key)
		if err != nil {
			return storeError(err)
		}
		if e != nil || snap.policy.Principals.ByKey(p.Key) != nil {
			const problem = "the key of operator %s belongs to a session, a guard, an approver or a control plane"
			return ca.Errorf(ca.KeyInUse, problem, p.Name).
				WithHint("give the operator a key of its own, from `mayfly keygen --home NEW_DIR`")
		}
	}
	return nil
}

func (c *CA) ensureOwnRoot(ctx context.Context) error {
	snap, err := c.current(ctx)
	if err != nil {
		return err
	}
	if snap.own() != nil {
		return nil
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
		return nil // Another replica made the root first.
	}
	return err
}

// Close saves the witness a last time. Call it once Run has returned and no request is under way.
func (c *CA) Close(ctx context.Context) error {
	removeErr := c.removeReplica(ctx)
	return errors.Join(removeErr, c.saveWitness(ctx))
}

// IsOperator reports whether the key with this fingerprint is an operator's.
func (c *CA) IsOperator(key string) bool { return key != "" && c.operators.ByKey(key) != nil }

// TrustDomain returns the trust domain of the SPIFFE ids in certificates.
func (c *CA) TrustDomain() string { return c.trustDomain }

// Address returns where callers reach the CA; see [Config].
func (c *CA) Address() string { return c.address }

// KeyHolder says where the root keys are.
func (c *CA) KeyHolder() string { return c.keys.String() }

// newID returns 128 random bits that are also a valid name.
func newID() string { return strings.ToLower(rand.Text()) }
