//go:build unix

package server

import (
	"math"
	"syscall"
)

// fileLimit returns how many files the process may open. Go has already raised the soft limit as far as it can.
func fileLimit() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil || limit.Cur > math.MaxInt32 {
		return math.MaxInt32
	}
	return int(limit.Cur)
}
