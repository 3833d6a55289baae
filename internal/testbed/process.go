package testbed

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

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

// Command is [exec.Command] for a process that [Start] will start and stop.
func Command(name string, args ...string) *exec.Cmd {
	return exec.CommandContext(context.Background(), name, args...)
}

// PID returns the id of the process.
func (p *Process) PID() string { return strconv.Itoa(p.Cmd.Process.Pid) }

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

// Stop sends a signal and waits for the process to end. It kills a process that takes too long.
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

// Run runs a command to its end. It returns the command's output, which an error includes too.
func Run(cmd *exec.Cmd) (string, error) {
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, out)
	}
	return string(out), err
}
