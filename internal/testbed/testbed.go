// Package testbed starts the real servers that tests and benchmarks run
// against, each on loopback with its own folder, and stops them afterwards.
// It also has mocks of an OIDC issuer and an agent platform, and the assertions that all tests share.
//
// Start reading at process.go, on which every server is built, and at assert.go.
package testbed

import (
	"context"
	"flag"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"time"
)

// TB is the part of [testing.TB] that a testbed needs.
type TB interface {
	Helper()
	Cleanup(f func())
	Context() context.Context
	Failed() bool
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Patience is how long anything may take to start or to settle, on a busy
// machine under the race detector.
const Patience = 30 * time.Second

// Seed makes property tests repeatable, unless -rapid.seed asks for other cases.
func Seed(t TB) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed"); seed != nil && seed.Value.String() == seed.DefValue {
		Check(t, seed.Value.Set("1"))
	}
}

// Program returns the path of a program. If the program is missing the test is skipped, or fails in CI.
func Program(t TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		skip(t, name+" is not on PATH; scripts/test installs it")
	}
	return Must(filepath.Abs(path))(t)
}

func skip(t TB, why string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("no suite may be skipped in CI: %s", why)
	}
	t.Skipf("%s", why)
}

// Dir returns a new folder with a short path, as Unix sockets need.
func Dir(t TB) string {
	t.Helper()
	dir := Must(os.MkdirTemp("", "mayfly-"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Write writes a private file and returns its path.
func Write[T string | []byte](t TB, dir, name string, content T) string {
	t.Helper()
	path := filepath.Join(dir, name)
	Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Read returns a file's text.
func Read(t TB, path ...string) string {
	t.Helper()
	return string(Must(os.ReadFile(filepath.Join(path...)))(t))
}

var ports sync.Map

// Address returns a free loopback address. Its port is below those that the
// kernel hands out, so it stays free while a server starts or restarts.
func Address(t TB) (address string, port int) {
	t.Helper()
	for range 1000 {
		port = 10000 + rand.IntN(22000) //nolint:gosec // No secret.
		address = "127.0.0.1:" + strconv.Itoa(port)
		if _, taken := ports.LoadOrStore(port, true); taken {
			continue
		}
		if l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address); err == nil {
			Check(t, l.Close())
			return address, port
		}
	}
	t.Fatalf("no free port")
	return "", 0
}
