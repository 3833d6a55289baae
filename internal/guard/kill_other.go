//go:build !unix

package guard

// killSession does nothing, because this system has no Unix sessions by which to find a login's processes.
func killSession() {}
