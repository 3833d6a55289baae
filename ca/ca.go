package ca

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/mayfly-ca/mayfly/internal/batch"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// Config is what a CA is made of.
type Config struct {
	Store Store
	Keys  KeyHolder
	// ParsePolicy reads a stored policy's source again.
	ParsePolicy func(source []byte, files map[string]string) (*Policy, error)

	TrustDomain  string
	Address      string // host:port at which callers reach the CA
	URL          string // of its HTTPS listener, which starts the issuer of each JWT
	Operators    Principals
	Environments map[string]Environment

	// Announce, unless nil, tells someone of a request that waits for approval.
	Announce func(context.Context, *Approval) error
	// Warnings, unless nil, returns what needs attention in the rest of the server.
	Warnings func() []error

	// ReplaceUnsafeRoot lets Open replace the CA's own root if it cannot be used.
	// Every home must then be pinned again.
	ReplaceUnsafeRoot bool

	Log *slog.Logger     // nil for none
	Now func() time.Time // nil for the system's clock
}

// A CA issues credentials. It is safe for concurrent use.
type CA struct {
	store         Store
	keys          KeyHolder
	parsePolicy   func([]byte, map[string]string) (*Policy, error)
	trustDomain   string
	address       string
	url           string
	operators     Principals
	environments  map[string]Environment
	announcer     func(context.Context, *Approval) error
	otherWarnings func() []error
	log           *slog.Logger
	now           func() time.Time

	commits *batch.Queue[*change]
	latest  atomic.Pointer[Versions] // as of the last commit; nil if that is unknown
	view    atomic.Pointer[view]
	loading sync.Mutex // held to replace view

	changed atomic.Pointer[chan struct{}] // closed and replaced when latest changes
	watches watches
	stopped chan struct{} // closed when Run returns

	served    atomic.Pointer[served]
	serving   sync.Mutex         // held to replace served
	renewals  singleflight.Group // of issuers, by the root's key name
	forgeries *rate.Limiter
	rates     rates

	seal        *Seal
	sealing     sync.Mutex            // held to sign a checkpoint
	sealed      ledger.Checkpoint     // the last that this process has seen
	unannounced atomic.Pointer[error] // what became of the last announcements

	tending sync.Mutex // held for a round of upkeep
	health  atomic.Pointer[Health]
}

// Open returns the CA that cfg.Store holds, and on an empty store makes its
// first root. It fails unless the key holder signs with the CA's own root.
func Open(ctx context.Context, cfg Config) (*CA, error) {
	c := &CA{
		store: cfg.Store, keys: cfg.Keys, parsePolicy: cfg.ParsePolicy, trustDomain: cfg.TrustDomain, address: cfg.Address,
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
	c.commits = batch.New(maxBatch, c.commitBatch)
	c.view.Store(&view{policy: &Policy{}})
	c.announce()

	if err := c.ensureOwnRoot(ctx); err != nil {
		return nil, err
	}
	if err := c.checkOperators(ctx); err != nil {
		return nil, err
	}
	err := c.tendServerCertificate(ctx)
	if ReasonOf(err) == RootUnsafe && cfg.ReplaceUnsafeRoot {
		if _, err = c.rotate(ctx, c.view.Load().own().ID, Compromise, callerCA); err == nil {
			err = c.tendServerCertificate(ctx)
		}
	}
	if err == nil {
		err = c.ensureSeal(ctx)
	}
	if err != nil {
		return nil, err
	}
	c.upkeep(ctx, false)
	return c, nil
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
			return Errorf(KeyInUse, "the key of operator %s belongs to a session, a guard, an approver or a control plane", p.Name).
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
	a, err := c.newAuthority(ctx, ForCA, "", X509, c.now())
	if err != nil {
		return err
	}
	err = c.commit(ctx, func(t *tx) error {
		if t.head.Roots != 0 {
			return errConflict
		}
		return t.putAuthority(a, callerCA, "root.create", a.in(Active))
	})
	if errors.Is(err, errConflict) {
		return nil // Another server was first, and its root is the one.
	}
	return err
}

// TrustDomain returns the trust domain of the SPIFFE ids in certificates.
func (c *CA) TrustDomain() string { return c.trustDomain }

// Address returns the host and port at which callers reach the CA.
func (c *CA) Address() string { return c.address }
