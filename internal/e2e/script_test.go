package e2e

import (
	"errors"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// TestCommands runs the scripts in testdata, which use the command as a person would.
func TestCommands(t *testing.T) {
	t.Parallel()
	commands := map[string]func(*testscript.TestScript, bool, []string){
		// exits STATUS ARGS... runs mayfly, which must exit with that status.
		"exits": func(ts *testscript.TestScript, _ bool, args []string) {
			exit, _ := errors.AsType[*exec.ExitError](ts.Exec("mayfly", args[1:]...))
			if exit == nil || strconv.Itoa(exit.ExitCode()) != args[0] {
				ts.Fatalf("got %v, want exit status %s", exit, args[0])
			}
		},
		// await PHRASE ARGS... runs mayfly until it succeeds and prints the phrase.
		"await": func(ts *testscript.TestScript, _ bool, args []string) {
			for deadline := time.Now().Add(Patience); ; time.Sleep(100 * time.Millisecond) {
				err := ts.Exec("mayfly", args[1:]...)
				if err == nil && strings.Contains(ts.ReadFile("stdout"), args[0]) {
					return
				}
				if time.Now().After(deadline) {
					ts.Fatalf("gave up waiting for %q (%v) in:\n%s", args[0], err, ts.ReadFile("stdout"))
				}
			}
		},
	}
	testscript.Run(t, testscript.Params{Dir: "testdata", RequireExplicitExec: true, Cmds: commands})
}
