package install

import (
	"errors"
	"io/fs"
	"os"
)

// The command line refuses to install on Windows. These only let it build there.

func ownerOf(fs.FileInfo) (uid, gid int) { return -1, -1 }

func tryLock(*os.File) error { return errors.ErrUnsupported }
