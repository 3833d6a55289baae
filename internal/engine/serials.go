package engine

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// The serial of an agent's credential is laid out so that a revocation is a few patterns, however
// many credentials it covers. One process gives a series to one agent at one destination, and a
// block of that series to each session. No series is given twice, and later ones are higher.
//
//	SSH, in decimal:           series (12 digits)  block (3)  counter (4)
//	X.509 and JWT, in hex:  5  series (12 digits)  block (3)  random (20)
const (
	seriesDigits    = 12
	blockDigits     = 3
	blocksPerSeries = 1000
	serialsPerBlock = 10_000 // for SSH

	sshSerialDigits = 19
	hexSerialDigits = 36
	// hexSerialStart makes every tool print the same digits, with no sign and no leading zero.
	// It is higher than the 4 that starts the serials of roots, intermediates and host certificates.
	hexSerialStart = "5"
)

// A SerialRange is a series or a block, as the store keeps it until it is revoked.
type SerialRange struct {
	Pattern            string // see [protocol.SerialSet]
	Agent, Destination string
	Session            string    // "" for a series
	Until              time.Time // no credential in it is valid for longer
}

// seriesPrefix returns how the serials of a series start, and how long they are.
func seriesPrefix(kind pki.Kind, number int64) (prefix string, length int) {
	if kind.Traits().ShortSerials {
		return fmt.Sprint(number), sshSerialDigits
	}
	return fmt.Sprint(hexSerialStart, number), hexSerialDigits
}

// coveringEntries returns the entries that would revoke a serial: itself, its block and its series.
func coveringEntries(serial string) []string {
	series := seriesDigits
	if len(serial) == hexSerialDigits {
		series += len(hexSerialStart)
	} else if len(serial) != sshSerialDigits {
		return []string{serial}
	}
	return []string{
		serial,
		protocol.SerialPattern(serial[:series+blockDigits], len(serial)),
		protocol.SerialPattern(serial[:series], len(serial)),
	}
}

// A seriesPool holds the series that this process is giving out.
type seriesPool struct {
	mu     sync.Mutex
	byPair map[[2]string]*series // by agent and destination
}

type series struct {
	mu     sync.Mutex // held to take a block, and so while a new number is committed
	number int64      // 0 before the first
	blocks int        // that were taken
}

func (p *seriesPool) of(agent, destination string) *series {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byPair == nil {
		p.byPair = map[[2]string]*series{}
	}
	key := [2]string{agent, destination}
	if p.byPair[key] == nil {
		p.byPair[key] = &series{}
	}
	return p.byPair[key]
}

// A serialBlock is one session's serials at one destination.
type serialBlock struct {
	series, prefix string
	length         int
	used           int         // owned by sessionBlocks.mu
	stored         atomic.Bool // a commit has put its ranges in the store
}

// sessionBlocks are the blocks that a session's key is using, by destination.
type sessionBlocks struct {
	mu            sync.Mutex
	byDestination map[string]*serialBlock
}

// nextSerial returns a new serial for the caller's session, and the block that it is in.
func (c *CA) nextSerial(ctx context.Context, caller *Caller, d *policy.Destination) (string, *serialBlock, error) {
	inUse := &caller.enrolled.serialBlocks
	inUse.mu.Lock()
	defer inUse.mu.Unlock()
	b := inUse.byDestination[d.Name]
	if b == nil || b.used == serialsPerBlock {
		var err error
		if b, err = c.newSerialBlock(ctx, caller, d); err != nil {
			return "", nil, err
		}
		if inUse.byDestination == nil {
			inUse.byDestination = map[string]*serialBlock{}
		}
		inUse.byDestination[d.Name] = b
	}
	if d.Kind.Traits().ShortSerials {
		b.used++
		return fmt.Sprintf("%s%04d", b.prefix, b.used-1), b, nil
	}
	var random [hexSerialDigits / 2]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return b.prefix + hex.EncodeToString(random[:])[len(b.prefix):], b, nil
}

func (c *CA) newSerialBlock(ctx context.Context, caller *Caller, d *policy.Destination) (*serialBlock, error) {
	s := caller.snapshot.callers.series.of(caller.Session.Agent, d.Name)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, storeError(err)
	}
	if s.number == 0 || s.blocks == blocksPerSeries {
		if err := c.checkDiskSpace(); err != nil {
			return nil, err
		}
		number, err := commitValue(ctx, c, nil, func(t *txn) (int64, error) {
			t.head.Series++
			return t.head.Series, nil
		})
		if err != nil {
			return nil, err
		}
		s.number = number
		s.blocks = 0
	}
	b := &serialBlock{}
	b.series, b.length = seriesPrefix(d.Kind, s.number)
	b.prefix = fmt.Sprintf("%s%0*d", b.series, blockDigits, s.blocks)
	s.blocks++
	return b, nil
}

// checkSerial fails if p's series was revoked while its credential was being signed.
func (t *txn) checkSerial(snap *snapshot, p *permit) error {
	if t.head.ResetVersion == snap.ResetVersion {
		return nil
	}
	revoked, err := t.IsRevoked(t.ctx, coveringEntries(p.serial))
	if revoked {
		return errConflict
	}
	return err
}

// saveSerialRanges stores the series and the block with the block's first credential, so that a revocation finds them.
func (t *txn) saveSerialRanges(p *permit) error {
	b := p.serialBlock
	if b.stored.Load() {
		return nil
	}
	r := SerialRange{
		Pattern: protocol.SerialPattern(b.series, b.length),
		Agent:   p.Session.Agent, Destination: p.Destination, Until: p.session.ExpiresAt,
	}
	if err := t.write().PutSerialRange(t.ctx, r); err != nil {
		return err
	}
	r.Pattern = protocol.SerialPattern(b.prefix, b.length)
	r.Session = p.Session.ID
	return t.write().PutSerialRange(t.ctx, r)
}
