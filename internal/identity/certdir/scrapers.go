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

const scrapersFile = "scrapers.crt"

func scrapersHeading(namespace string) string { return "# from the namespace " + namespace }

// Scrapers returns the list that SaveScrapers kept for that namespace. If the directory
// has no list at all, the error is fs.ErrNotExist.
func (s *Store) Scrapers(namespace string) (string, error) {
	data, err := s.read(scrapersFile, files.Read)
	if err != nil {
		return "", err
	}
	heading, list, _ := strings.Cut(string(data), "\n")
	if strings.TrimSpace(heading) != scrapersHeading(namespace) {
		return "", fmt.Errorf("%s is not from the namespace %s", filepath.Join(s.dir, scrapersFile), namespace)
	}
	return list, nil
}

// SaveScrapers keeps the list of scrapers' certificates that was read in a namespace.
// If it cannot, as on a full disk, it removes the last one, which may have a revoked certificate.
func (s *Store) SaveScrapers(namespace, list string) error {
	if old, err := s.Scrapers(namespace); err == nil && old == list {
		return nil
	}
	err := s.write(scrapersFile, []byte(scrapersHeading(namespace)+"\n"+list))
	if err == nil || errors.Is(err, ErrUnknownFormat) {
		return err
	}
	if left := os.Remove(filepath.Join(s.dir, scrapersFile)); left != nil && !errors.Is(left, fs.ErrNotExist) {
		return fmt.Errorf("%w; an older list may remain: %w", err, left)
	}
	return err
}
