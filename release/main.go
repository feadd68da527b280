// Command release packs built binaries into an archive or an image, for
// `make dist`, `make image` and release.sh. It runs at the top of the checkout.
//
//	release archive FILE.tar.gz|FILE.zip BINARY
//	release image DIRECTORY VERSION COMMIT BINARY...
//	release image-archive FILE.tar NAME ARCH BINARY
//
// What it writes depends only on its input, SOURCE_DATE_EPOCH and the version
// of Go: not on the clock, the umask, the user or the machine's tar and gzip.
package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	seconds, err := strconv.ParseInt(os.Getenv("SOURCE_DATE_EPOCH"), 10, 64)
	if err != nil {
		return fmt.Errorf("SOURCE_DATE_EPOCH must be the files' time, in seconds since 1970: %w", err)
	}
	date := time.Unix(seconds, 0).UTC()
	switch {
	case len(args) == 3 && args[0] == "archive":
		return writeArchive(args[1], args[2], date)
	case len(args) > 4 && args[0] == "image":
		return writeImage(args[1], args[4:], date, map[string]string{
			"org.opencontainers.image.version":  args[2],
			"org.opencontainers.image.revision": args[3],
			"org.opencontainers.image.licenses": "Apache-2.0",
		})
	case len(args) == 5 && args[0] == "image-archive":
		return writeImageArchive(args[1], args[2], args[3], args[4], date)
	}
	return errors.New("usage: release archive FILE BINARY, release image DIRECTORY VERSION COMMIT BINARY [BINARY...], or release image-archive FILE NAME ARCH BINARY")
}
