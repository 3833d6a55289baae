// Package version says which release this program is.
package version

import "runtime/debug"

// stamped is set by the linker, in scripts/release and the Dockerfile.
var stamped string

// String returns the version that a release was stamped with, or else the
// module's, which Go derives from the tag or the commit that was built.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "0.1.0-dev"
}
