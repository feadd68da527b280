package certdir

import (
	"errors"
	"os"
)

// openNoFollow only lets the command line build: no command writes a store on Windows.
func openNoFollow(string) (*os.File, error) { return nil, errors.ErrUnsupported }
