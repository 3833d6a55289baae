//go:build unix && !linux

package atomicfile

import "os"

// copyACL does nothing, because Go can read a file's ACL only on Linux.
func copyACL(*os.File, string) error { return nil }
