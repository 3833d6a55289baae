//go:build !linux && !darwin

package child

import (
	"errors"
	"os/exec"
)

var errSystem = errors.New("the broker cannot protect its memory on this system; run it on Linux or macOS")

// Shield fails on this system.
func Shield() error { return errSystem }

// Run fails on this system.
func Run(*exec.Cmd, *User) (int, error) { return cannotRun, errSystem }
