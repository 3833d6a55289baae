package store

import (
	"context"
	"errors"
	"io/fs"
	"math/bits"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/mayfly-ca/mayfly/ca"
)

const (
	// The disk counts as full below fullBelow, and then until there is roomyFrom, so that the state does not flap.
	// Both count the reserve, the free space, and the pages that SQLite can use again.
	fullBelow = reserveSize + 4*mebibyte
	roomyFrom = reserveSize + 8*mebibyte
	// logRoom is needed outside the database file, for the write-ahead log of one large commit.
	logRoom = 8 * mebibyte
	// lentAtOnce is half of the reserve, so that the other half is still held if the CA is killed during a write.
	lentAtOnce = reserveSize / 2
	// warnBelow is the least room that goes without a warning. A large database wants a quarter of its own size.
	warnBelow = 256 * mebibyte

	makeRoom = "make room on it, or run `mayfly audit export` to another disk and then `mayfly audit prune`"
)

// A fileReserve is a file beside an SQLite database. When the disk is nearly full, the file shrinks for the length of
// each write and is then filled again, so that another program which is filling the disk does not get the space.
type fileReserve struct {
	db        *sqlite
	path      string
	freeSpace func() (int64, error)

	mu        sync.Mutex // held to change the file's size
	borrowers int        // writes for which the file has shrunk

	full    atomic.Bool
	warning atomic.Pointer[error]
}

// ReserveFile returns the path of the reserve of the SQLite database at path.
func ReserveFile(path string) string { return strings.TrimSuffix(path, ".db") + ".reserve" }

func newFileReserve(db *sqlite, path string) *fileReserve {
	dir := filepath.Dir(path)
	return &fileReserve{db: db, path: ReserveFile(path), freeSpace: func() (int64, error) { return freeSpace(dir) }}
}

func (r *fileReserve) inUse() bool { return r.full.Load() }

func (r *fileReserve) problem() error {
	if r.full.Load() {
		return errDiskFull(makeRoom)
	}
	if warning := r.warning.Load(); warning != nil {
		return *warning
	}
	return nil
}

func (r *fileReserve) cover(ctx context.Context, transact func() error) error {
	if !r.borrow() {
		return transact()
	}
	defer r.giveBack()
	err := transact()
	ctx = context.WithoutCancel(ctx)
	if r.full.Load() {
		// After a checkpoint SQLite writes its log from the start, so the log does not grow into the reserve.
		_ = r.db.writer.script(ctx, "PRAGMA wal_checkpoint(PASSIVE)")
	}
	_ = r.measure(ctx) // Upkeep reports a failure.
	return err
}

// lend runs a write that is no transaction.
func (r *fileReserve) lend(write func() error) error {
	if r.borrow() {
		defer r.giveBack()
	}
	return write()
}

// borrow shrinks the file if the disk is nearly full, and reports whether it is.
func (r *fileReserve) borrow() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.borrowers == 0 {
		if free, err := r.freeSpace(); err != nil || free >= reserveSize {
			return false
		}
		// If there is no reserve, the write takes its chance.
		if info, err := os.Stat(r.path); err == nil {
			_ = os.Truncate(r.path, max(info.Size()-lentAtOnce, 0))
		}
	}
	r.borrowers++
	return true
}

func (r *fileReserve) giveBack() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.borrowers--
	if r.borrowers == 0 {
		_ = r.fill(0) // Upkeep tries again, and reports a failure.
	}
}

func (r *fileReserve) maintain(ctx context.Context) {
	var err error
	r.mu.Lock()
	if r.borrowers == 0 {
		err = r.fill(os.O_CREATE)
	}
	r.mu.Unlock()
	if err = errors.Join(err, r.measure(context.WithoutCancel(ctx))); err != nil {
		r.warning.Store(new(errNoReserve(err)))
	}
}

// fill grows the file to its size, or as far as the disk allows. The caller holds mu.
func (r *fileReserve) fill(flag int) error {
	f, err := os.OpenFile(r.path, os.O_WRONLY|flag, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	free, err := r.freeSpace()
	if err != nil {
		return err
	}
	// The file system needs some of the free space for itself, so a step that does not fit is halved.
	const block = 4096
	size := info.Size()
	goal := min(reserveSize, size+free)
	for step := goal - size; step >= block; step = min(step, goal-size) {
		if err := allocate(f, size, step); errors.Is(err, syscall.ENOSPC) {
			step /= 2
		} else if err != nil {
			return err
		} else {
			size += step
		}
	}
	return nil
}

func writeZeros(f *os.File, offset, length int64) error {
	_, err := f.WriteAt(make([]byte, length), offset)
	return err
}

// measure decides whether the disk is full, or worth a warning.
func (r *fileReserve) measure(ctx context.Context) error {
	const query = "SELECT page_count * page_size, freelist_count * page_size " +
		"FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
	var size, reusable int64
	if err := (queries{r.db}).one(ctx, query, nil, &size, &reusable); err != nil {
		return err
	}
	onDisk, err := r.spaceOnDisk()
	if err != nil {
		return err
	}
	// Pruning does not shrink the file. It frees pages inside it.
	room, needed := onDisk+reusable, int64(fullBelow)
	if r.full.Load() {
		needed = roomyFrom
	}
	r.full.Store(room < needed || onDisk < logRoom)

	var warning error
	if left := max(room-reserveSize, 0); left < max(warnBelow, (size-reusable)/4) {
		// The figure is a power of two, because each new message is logged.
		rounded := 1 << bits.Len64(uint64(left/mebibyte))
		warning = ca.Errorf(ca.DiskFull, "the database has less than %d MiB of disk left, and then agents are refused",
			rounded).WithHint(makeRoom)
	}
	r.warning.Store(&warning)
	return nil
}

// spaceOnDisk returns the free space and the reserve together.
func (r *fileReserve) spaceOnDisk() (int64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	free, err := r.freeSpace()
	if err != nil {
		return 0, err
	}
	info, err := os.Stat(r.path)
	if errors.Is(err, fs.ErrNotExist) {
		return free, nil
	} else if err != nil {
		return 0, err
	}
	return free + info.Size(), nil
}
