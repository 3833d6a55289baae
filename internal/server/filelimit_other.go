//go:build !unix

package server

import "math"

// fileLimit returns a very large number, because this system has no limit on open files that a server would reach.
func fileLimit() int { return math.MaxInt32 }
