// Package sleep waits in a way that a context can interrupt.
package sleep

import (
	"context"
	"time"
)

// For waits for the duration. It returns false if ctx ends first.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
