package e2e

import (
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
		Check(t, unix.Prlimit(d.server.Cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil))
	}
	room(0)
	FailsWith(t, issue(t, c, "api"), ca.StoreUnavailable, "nothing was handed out")
	d.run(t, "status").exits(t, 1, "STORE_UNAVAILABLE", "disk")
	room(unix.RLIM_INFINITY)
	recovers(t, d, c, "api")
	l.isRecorded(t, d)
}
