// Package version says which release this program is.
package version

import "runtime/debug"

// String returns the module's version, which Go derives from the tag or the
// commit that was built.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "0.1.0-dev"
}
