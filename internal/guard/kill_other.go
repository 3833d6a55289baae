//go:build !unix

package guard

// killSession has no sessions to go by here.
func killSession() {}
