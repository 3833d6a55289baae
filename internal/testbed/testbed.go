// Package testbed starts the real servers that tests and benchmarks run
// against, each on loopback with its own folder, and stops them afterwards.
package testbed

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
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

// Program returns the path of a program. Without it the test is skipped, which in CI is a failure.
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

// A Process is a server that a test started.
type Process struct {
	Cmd *exec.Cmd

	log    string
	exited chan struct{}
}

// Start starts cmd, and stops it when the test ends.
func Start(t TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, log: filepath.Join(Dir(t), "log"), exited: make(chan struct{})}
	log := Must(os.Create(p.log))(t)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	Check(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Stop(syscall.SIGTERM)
		if output := p.Output(); t.Failed() {
			t.Logf("%s said:\n%s", filepath.Base(cmd.Path), output[max(0, len(output)-1200):])
		} else if filepath.Base(cmd.Path) == "mayfly" {
			NoSecrets(t, "the log of "+cmd.String(), output)
		}
	})
	return p
}

// Command is [exec.Command] for a process that [Start] will look after.
func Command(name string, args ...string) *exec.Cmd {
	return exec.CommandContext(context.Background(), name, args...)
}

// Output returns what the process has written.
func (p *Process) Output() string {
	data, _ := os.ReadFile(p.log)
	return string(data)
}

// MiB returns a field of the process's status on Linux, such as VmRSS. It fails once the process has ended.
func (p *Process) MiB(field string) (float64, error) {
	status, err := os.ReadFile("/proc/" + p.PID() + "/status")
	if err != nil {
		return 0, err
	}
	var kib float64
	_, rest, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(rest, &kib)
	return kib / 1024, err
}

// Signal sends a signal, if the process still runs.
func (p *Process) Signal(s syscall.Signal) { _ = p.Cmd.Process.Signal(s) }

// Exited is closed once the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Stop sends a signal and waits, and kills a process that takes too long.
func (p *Process) Stop(s syscall.Signal) {
	p.Signal(s)
	select {
	case <-p.exited:
	case <-time.After(10 * time.Second):
		p.Signal(syscall.SIGKILL)
		<-p.exited
	}
}

// Await waits until ready returns nil, and fails at once if the process ends.
func (p *Process) Await(t TB, ready func() error) {
	t.Helper()
	Eventually(t, filepath.Base(p.Cmd.Path), func() error {
		select {
		case <-p.exited:
			t.Fatalf("%s ended: %v", p.Cmd.Path, p.Cmd.ProcessState)
		default:
		}
		return ready()
	})
}

// AwaitListener waits until the process takes connections at address.
func (p *Process) AwaitListener(t TB, address string) {
	t.Helper()
	p.Await(t, func() error {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Run runs a command to its end. Its error holds what it wrote.
func Run(cmd *exec.Cmd) (string, error) {
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, out)
	}
	return string(out), err
}
