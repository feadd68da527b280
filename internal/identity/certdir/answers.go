package certdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/rbacgate/rbacgate/internal/files"
)

const (
	scrapersFile    = "scrapers.crt"
	internalIPsFile = "internal-ips"
)

// Answer is something that the API server has said, kept for a start while it is down.
// Its file begins with what was asked, so that it never answers another question.
type Answer struct {
	store          *Store
	file, question string
}

// Scrapers is the list of scrapers' certificates of the signer in a namespace.
func (s *Store) Scrapers(namespace string) Answer {
	return Answer{s, scrapersFile, "from the namespace " + namespace}
}

// InternalIPs are those of some addresses that are a Node's InternalIPs.
func (s *Store) InternalIPs(node, among string) Answer {
	return Answer{s, internalIPsFile, "of the Node " + node + " among " + among}
}

func (a Answer) path() string { return filepath.Join(a.store.dir, a.file) }

// Load returns what Save kept. If there is no file at all, the error is fs.ErrNotExist.
func (a Answer) Load() (string, error) {
	data, err := a.store.read(a.file, files.Read)
	if err != nil {
		return "", err
	}
	heading, text, _ := strings.Cut(string(data), "\n")
	if strings.TrimSpace(heading) != "# "+a.question {
		return "", fmt.Errorf("%s is not %s", a.path(), a.question)
	}
	return text, nil
}

// Save keeps text. If it cannot, as on a full disk, it removes the last answer, which no longer holds.
func (a Answer) Save(text string) error {
	if old, err := a.Load(); err == nil && old == text {
		return nil
	}
	err := a.store.write(a.file, []byte("# "+a.question+"\n"+text))
	if err == nil || errors.Is(err, ErrUnknownFormat) {
		return err
	}
	if left := os.Remove(a.path()); left != nil && !errors.Is(left, fs.ErrNotExist) {
		return fmt.Errorf("%w; an older version may remain: %w", err, left)
	}
	return err
}
