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
	// The disk counts as full once the space falls below fullBelow, and until it reaches recoveredFrom again. The gap
	// stops the state from flapping. The space is the sum of the reserve, the free space and SQLite's reusable pages.
	fullBelow     = reserveSize + 4*mebibyte
	recoveredFrom = reserveSize + 8*mebibyte
	// logRoom is the space that the write-ahead log of one large commit needs outside the database file.
	logRoom = 8 * mebibyte
	// lentAtOnce is half of the reserve, so that the other half is still held if the CA is killed during a write.
	lentAtOnce = reserveSize / 2
	// The CA warns when the space left is below warnBelow, or below a quarter of the database's size if that is more.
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
	borrowers int        // the number of running writes for which the file has shrunk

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

func (r *fileReserve) wrapTransaction(ctx context.Context, transact func() error) error {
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
	_ = r.measure(ctx) // The next maintain reports any failure.
	return err
}

// lend runs a write that is not a transaction, and lets it use the reserve if the disk is nearly full.
func (r *fileReserve) lend(write func() error) error {
	if r.borrow() {
		defer r.giveBack()
	}
	return write()
}

// borrow shrinks the file if the disk is nearly full. If it returns true, the caller must call giveBack.
func (r *fileReserve) borrow() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.borrowers == 0 {
		if free, err := r.freeSpace(); err != nil || free >= reserveSize {
			return false
		}
		// If there is no reserve file, the write goes ahead and may fail.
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
		_ = r.fill(0) // The next maintain tries again, and reports any failure.
	}
}

func (r *fileReserve) maintain(ctx context.Context) {
	var err error
	r.mu.Lock()
	if r.borrowers == 0 {
		err = r.fill(os.O_CREATE)
	}
	r.mu.Unlock()
	measureErr := r.measure(context.WithoutCancel(ctx))
	if err = errors.Join(err, measureErr); err != nil {
		r.warning.Store(new(errNoReserve(err)))
	}
}

// fill grows the file to reserveSize, or as far as the disk allows. The caller holds mu.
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

// measure updates whether the disk counts as full, and the warning about low space.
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
	room := onDisk + reusable
	needed := int64(fullBelow)
	if r.full.Load() {
		needed = recoveredFrom
	}
	r.full.Store(room < needed || onDisk < logRoom)

	var warning error
	if left := max(room-reserveSize, 0); left < max(warnBelow, (size-reusable)/4) {
		// The figure is rounded up to a power of two, because every change of the message is logged.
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
