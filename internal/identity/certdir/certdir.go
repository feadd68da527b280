// Package certdir is the only code that knows the layout of a gate's
// certificate directory, and touches nothing else but the directories above it.
// Format 1, which every later release must still open:
//
//	format                the text "1"
//	client.pem            certificate chain, then its key
//	serving.pem           the same
//	client-pending.key    the key of a request that is not yet answered
//	serving-pending.key   the same
//	cluster.kubeconfig    the API server's address and CA, with no credential
//	scrapers.crt          a line that names the signer's namespace, then its list of scrapers' certificates
//	internal-ips          a line that names the Node and the gate's addresses, then those that are internal
//
// Each file may be missing, has mode 0600 and is replaced by a rename. A
// certificate shares a file with its key, so no crash can mismatch the two.
package certdir

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"unicode"
	"unicode/utf8"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
)

const (
	format      = "1"
	formatFile  = "format"
	clusterFile = "cluster.kubeconfig"
)

// ErrUnknownFormat means that the directory belongs to a later release. Nothing
// in it is read, written or removed.
var ErrUnknownFormat = errors.New("this release only knows format " + format)

// Usage says which of a gate's two certificates is meant.
type Usage string

// The two usages.
const (
	Client  Usage = names.UsageClient
	Serving Usage = names.UsageServing
)

func (u Usage) pairFile() string    { return string(u) + ".pem" }
func (u Usage) pendingFile() string { return string(u) + "-pending.key" }

// Owner is the user that the gate runs as.
type Owner struct{ UID, GID int }

// Store is one certificate directory. It holds no state, so it sees what other
// processes write there.
type Store struct {
	dir   string
	owner *Owner
}

// Open returns the store in dir, which the first write creates. With an owner,
// which needs root, writes give the directory and their files to that user.
func Open(dir string, owner *Owner) *Store { return &Store{dir: dir, owner: owner} }

// Path returns the file that holds a certificate and its key.
func (s *Store) Path(usage Usage) string { return filepath.Join(s.dir, usage.pairFile()) }

// ClusterPath returns the file that SaveCluster writes.
func (s *Store) ClusterPath() string { return filepath.Join(s.dir, clusterFile) }

// Exists reports whether the directory is there.
func (s *Store) Exists() bool {
	info, err := os.Stat(s.dir)
	return err == nil && info.IsDir()
}

// MendMarker writes the format marker again if it is damaged.
func (s *Store) MendMarker() (mended bool, err error) {
	if data, err := readMarker(filepath.Join(s.dir, formatFile)); err != nil || !isDamaged(data) {
		return false, nil // a read or write of a certificate reports it
	}
	return true, s.prepare()
}

// Files lists the paths of all that the store may hold.
func (s *Store) Files() []string {
	var paths []string
	for _, usage := range []Usage{Client, Serving} {
		paths = append(paths, s.Path(usage), filepath.Join(s.dir, usage.pendingFile()))
	}
	return append(paths, s.ClusterPath(), filepath.Join(s.dir, scrapersFile), filepath.Join(s.dir, internalIPsFile), filepath.Join(s.dir, formatFile))
}

// Load returns a stored certificate with its key and Leaf, expired or not, or
// an error that is fs.ErrNotExist if there is none. For read, pass
// files.Read, or the function from files.Watch to follow changes.
func (s *Store) Load(usage Usage, read files.ReadFunc) (*tls.Certificate, error) {
	data, err := s.read(usage.pairFile(), read)
	if err != nil {
		return nil, err
	}
	pair, err := pki.ParseKeyPair(data, data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Path(usage), err)
	}
	return pair, nil
}

// Save replaces a certificate and its key. A running gate picks them up at its
// next poll. A key that is not the certificate's is refused.
func (s *Store) Save(usage Usage, pair *tls.Certificate) error {
	chain, key, err := pki.EncodeKeyPair(pair)
	if err != nil {
		return err
	}
	if _, err := pki.ParseKeyPair(chain, key); err != nil {
		return err
	}
	return s.write(usage.pairFile(), append(chain, key...))
}

// PendingKey returns the key of the request under way, or an error that is
// fs.ErrNotExist if there is none.
func (s *Store) PendingKey(usage Usage) (crypto.Signer, error) {
	data, err := s.read(usage.pendingFile(), files.Read)
	if err != nil {
		return nil, err
	}
	key, err := pki.ParseKey(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(s.dir, usage.pendingFile()), err)
	}
	return key, nil
}

// SavePendingKey keeps the key of a request that is about to be made.
func (s *Store) SavePendingKey(usage Usage, key crypto.Signer) error {
	data, err := pki.EncodeKey(key)
	if err != nil {
		return err
	}
	return s.write(usage.pendingFile(), data)
}

// DropPendingKey forgets the request under way, if there is one.
func (s *Store) DropPendingKey(usage Usage) error {
	if _, err := s.checkFormat(files.Read); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(s.dir, usage.pendingFile())); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Cluster returns what SaveCluster kept, or an error that is fs.ErrNotExist.
func (s *Store) Cluster(read files.ReadFunc) ([]byte, error) { return s.read(clusterFile, read) }

// SaveCluster keeps a kubeconfig that says where the API server is, so that the
// bootstrap kubeconfig can be deleted once it has been used.
func (s *Store) SaveCluster(kubeconfig []byte) error {
	if old, err := s.Cluster(files.Read); err == nil && bytes.Equal(old, kubeconfig) {
		return nil
	}
	return s.write(clusterFile, kubeconfig)
}

func (s *Store) read(name string, read files.ReadFunc) ([]byte, error) {
	if _, err := s.checkFormat(read); err != nil {
		return nil, err
	}
	return read(filepath.Join(s.dir, name))
}

// checkFormat fails unless the directory is in our format, and reports whether
// it says so. One with no marker, or a damaged one, counts as format 1.
func (s *Store) checkFormat(read files.ReadFunc) (marked bool, err error) {
	path := filepath.Join(s.dir, formatFile)
	data, err := read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	switch found := string(bytes.TrimSpace(data)); {
	case isDamaged(data):
		return false, nil
	case found == format:
		return true, nil
	default:
		return false, fmt.Errorf("%s says %.8q: %w", path, found, ErrUnknownFormat)
	}
}

// isDamaged is true of a marker that no release writes: one that a crash or a bad
// disk has emptied, zeroed or filled with bytes that are not text.
func isDamaged(marker []byte) bool {
	binary := func(r rune) bool { return r == utf8.RuneError || unicode.IsControl(r) && !unicode.IsSpace(r) }
	return len(bytes.Trim(marker, "0 \t\r\n")) == 0 || bytes.ContainsFunc(marker, binary)
}
