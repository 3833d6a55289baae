package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestAFullDiskIsAnErrorUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	bot, _ := d.agent(t, "bot")
	c, l := bot.client(t), startLoad(t, bot, 4, "api")
	l.await(t, 50)
	// No file of the server's can grow, which takes no privilege to arrange.
	room := func(bytes uint64) {
		Check(t, unix.Prlimit(d.server.Cmd.Process.Pid, unix.RLIMIT_FSIZE,
			&unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil))
	}
	room(0)
	FailsWith(t, issue(t, c, "api"), ca.StoreUnavailable, "nothing was handed out")
	d.run(t, "status").exits(t, 1, "STORE_UNAVAILABLE", "disk")
	room(unix.RLIM_INFINITY)
	recovers(t, d, c, "api")
	l.isRecorded(t, d)
}

// worksFromTheReserve checks what an operator must be able to do on a full disk, and that an agent can do nothing.
func (d *deployment) worksFromTheReserve(t *testing.T, bot home, destination string) {
	t.Helper()
	d.run(t, "revoke", "--destination", destination).ok(t)
	export := filepath.Join(Dir(t), "export")
	d.run(t, "audit", "export", "--out", export).ok(t)
	d.run(t, "audit", "prune", export).ok(t)
	d.run(t, "status").exits(t, 1, "DISK_FULL", "disk is full")
	FailsWith(t, issue(t, bot.client(t), "edge"), ca.DiskFull)
}

// worksWithRoom checks that the CA needs no restart, and has lost nothing.
func (d *deployment) worksWithRoom(t *testing.T, bot home) {
	t.Helper()
	Eventually(t, "an end to the warning", func() error {
		if status := d.run(t, "status"); status.status != 0 || strings.Contains(status.stdout, "DISK_FULL:") {
			return fmt.Errorf("%s%s", status.stdout, status.stderr)
		}
		return nil
	})
	Check(t, issue(t, bot.client(t), "edge"))
	FailsWith(t, issue(t, bot.client(t), "api"), ca.Revoked)
	d.run(t, "audit", "verify").ok(t)
}

func TestOperatorsWorkFromAReserveWhenSQLitesDiskIsFull(t *testing.T) {
	t.Parallel()
	disk, d := NewSmallDisk(t, 320), initFiles(t)
	d.edit(t, "mayfly.db", disk.Dir+"/mayfly.db")
	d.edit(t, "folder: keys", "folder: "+disk.Dir+"/keys")
	serve := func() {
		d.server = Start(t, disk.Command(t, "mayfly", "serve", "--config", d.config()))
		awaitOutput(t, d.server, "msg=serving")
	}
	serve()
	bot, _ := d.apply(t, simplePolicy(t)).agent(t, "bot")
	lacks(t, "the status of a disk with room", d.run(t, "status").ok(t), "DISK_FULL")
	l := startLoad(t, bot, 4, "api")
	l.await(t, 50)

	disk.Fill(t, 100<<20)
	d.run(t, "status").exits(t, 0, "DISK_FULL", "less than 128 MiB")
	l.await(t, 50)
	l.isRecorded(t, d)

	// Another program takes every byte, and later whatever has come free.
	disk.Fill(t, 0)
	d.worksFromTheReserve(t, bot, "api")
	for destination, signal := range map[string]syscall.Signal{"host": syscall.SIGKILL, "secret-db": syscall.SIGTERM} {
		d.server.Stop(signal)
		disk.Fill(t, 0)
		serve()
		d.worksFromTheReserve(t, bot, destination)
		Contains(t, Read(t, disk.Path("keys/checkpoint.json")), `"name":"`+destination+`"`)
	}
	d.run(t, "rotate", "edge", "--compromised").ok(t) // This writes a key.

	disk.Free(t)
	d.worksWithRoom(t, bot)
}

func TestOperatorsWorkFromAReserveWhenPostgresDiskIsFull(t *testing.T) {
	t.Parallel()
	stores, disk := StartStoresOnSmallDisk(t, 200)
	d := initFiles(t, "--store", stores.URL(t)).serve(t)
	bot, _ := d.apply(t, simplePolicy(t)).agent(t, "bot")
	lacks(t, "the status of a disk with room", d.run(t, "status").ok(t), "DISK_FULL")
	l := startLoad(t, bot, 4, "api")
	l.await(t, 50)

	disk.Fill(t, 0)
	d.awaitStatus(t, "nearly full")
	l.await(t, 50)

	disk.Fill(t, 0)
	d.awaitStatus(t, "disk is full")
	l.isRecorded(t, d)
	d.worksFromTheReserve(t, bot, "api")
	d.crash(t)
	d.worksFromTheReserve(t, bot, "host")

	disk.Free(t)
	d.worksWithRoom(t, bot)
}

// PostgreSQL crashes when it cannot write its log, and needs room to start again.
func TestTheReserveLetsPostgresRestartWhenItsLogHasNoRoom(t *testing.T) {
	t.Parallel()
	stores, disk := StartStoresOnSmallDisk(t, 200)
	d := initFiles(t, "--store", stores.URL(t)).serve(t)
	bot, _ := d.apply(t, simplePolicy(t)).agent(t, "bot")
	disk.Fill(t, 0)
	// The next write needs a new file of the log. That may come so soon that this call is lost in the crash.
	_, _ = Run(Command("psql", "-X", "-h", stores.Dir, "-p", fmt.Sprint(stores.Port), "-U", "postgres",
		"-c", "SELECT pg_switch_wal()"))
	Eventually(t, "a revocation", func() error { return revokeHost(t, d.client(t)) })
	Contains(t, stores.Output(), "PANIC")
	d.awaitStatus(t, "disk is full")
	d.worksFromTheReserve(t, bot, "api")
}
