// Package release holds this checkout to the last release, tools.ReleaseCommit.
//
// First, what users wrote against it keeps working: exported Go names, commands,
// flags, metrics and chart values. Second, what they stored with it still opens.
// breaks_test.go names each deliberate exception.
//
// Each guard is a function that lists what is broken. Its test calls it on the
// checkout, and then on a damaged copy, to show that it would notice.
package release
