// Package version says which build this is.
package version

import "runtime/debug"

// stamped is set by the linker, in scripts/dist.sh.
var stamped string

// String is the stamped version, or else the one that the go command recorded.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
