//go:build !unix

package server

import "math"

// fileLimit stands for no limit, as this system has none that a server would meet.
func fileLimit() int { return math.MaxInt32 }
