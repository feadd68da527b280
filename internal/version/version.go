// Package version says which build this is, from what the linker put in the binary.
package version

import "runtime/debug"

// release is set by the linker in `make build` and `make dist`.
var release string

// String returns the release, or the module version that `go install` recorded.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
