package e2e

import (
	"flag"
	"math/rand/v2"
	"syscall"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

var kills = flag.Int("kills", 4, "how often to kill a server under load")

func TestEveryCertificateThatLeftOutlastsACrash(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, d *deployment, _ *Stores) {
		t.Helper()
		bot, _ := d.serve(t).apply(t, simplePolicy(t)).agent(t, "bot")
		l, moments := startLoad(t, bot, 8, "api", "host"), rand.New(rand.NewPCG(1, 1))
		for range *kills {
			l.await(t, 20+moments.IntN(200))
			d.server.Stop(syscall.SIGKILL)
			d.serve(t)
		}
		l.isRecorded(t, d)
	})
}
