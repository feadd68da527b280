package certdir

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

const fixtureDir = "testdata/format1"

func fixture(t *testing.T, usage Usage) *tls.Certificate {
	t.Helper()
	pair, err := Open(fixtureDir, nil).Load(usage, files.Read)
	testkit.Check(t, err)
	return pair
}

func copyOfFixture(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	testkit.Check(t, os.CopyFS(dir, os.DirFS(fixtureDir)))
	return dir
}

func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	testkit.Check(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		testkit.Check(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

// Copying through the API shows that format 1 is both read and written.
func TestFormat1(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "new", "pki")
	from, to := Open(fixtureDir, nil), Open(dir, nil)
	for _, usage := range []Usage{Client, Serving} {
		testkit.Check(t, to.Save(usage, fixture(t, usage)))
		key, err := from.PendingKey(usage)
		testkit.Check(t, err)
		testkit.Check(t, to.SavePendingKey(usage, key))
	}
	cluster, err := from.Cluster(files.Read)
	testkit.Check(t, err)
	testkit.Check(t, to.SaveCluster(cluster))

	if diff := cmp.Diff(contents(t, fixtureDir), contents(t, dir)); diff != "" {
		t.Error(diff)
	}
	modes := map[string]fs.FileMode{".": 0o700}
	for name := range contents(t, dir) {
		modes[name] = 0o600
	}
	for name, want := range modes {
		info, err := os.Stat(filepath.Join(dir, name))
		testkit.Check(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%s has mode %v, want %v", name, info.Mode().Perm(), want)
		}
	}
}

func TestUnknownFormatIsNeitherReadNorChanged(t *testing.T) {
	t.Parallel()
	dir := copyOfFixture(t)
	store := Open(dir, nil)
	key, err := store.PendingKey(Client)
	testkit.Check(t, err)
	for _, marker := range []string{"2\n", "10", "{\"version\": 2}"} {
		testkit.Check(t, os.WriteFile(filepath.Join(dir, "format"), []byte(marker), 0o600))
		before := contents(t, dir)
		_, loadErr := store.Load(Client, files.Read)
		_, keyErr := store.PendingKey(Client)
		_, clusterErr := store.Cluster(files.Read)
		for call, err := range []error{
			loadErr, keyErr, clusterErr, store.Save(Client, fixture(t, Serving)),
			store.SavePendingKey(Serving, key), store.DropPendingKey(Client), store.SaveCluster(nil),
		} {
			if !errors.Is(err, ErrUnknownFormat) {
				t.Errorf("marker %q, call %d: %v", marker, call, err)
			}
		}
		if diff := cmp.Diff(before, contents(t, dir)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestFilesSavedByHand(t *testing.T) {
	t.Parallel()
	for _, marker := range []string{"", "\ufeff1\r\n"} {
		dir := copyOfFixture(t)
		store := Open(dir, nil)
		edited := "\ufeff# from the vault\n" + contents(t, dir)["client.pem"]
		testkit.Check(t, os.WriteFile(store.Path(Client), bytes.ReplaceAll([]byte(edited), []byte("\n"), []byte("\r\n")), 0o600))
		testkit.Check(t, os.WriteFile(filepath.Join(dir, "format"), []byte(marker), 0o600))
		pair, err := store.Load(Client, files.Read)
		testkit.Check(t, err)
		if !pair.Leaf.Equal(fixture(t, Client).Leaf) {
			t.Error("read another certificate")
		}
	}
}

func TestTruncatedPairIsRefused(t *testing.T) {
	t.Parallel()
	whole := []byte(contents(t, fixtureDir)["serving.pem"])
	for size := range len(bytes.TrimSpace(whole)) {
		_, err := Open("", nil).Load(Serving, func(path string) ([]byte, error) {
			if path == "format" {
				return []byte("1"), nil
			}
			return whole[:size], nil
		})
		if err == nil {
			t.Fatalf("accepted the first %d of %d bytes", size, len(whole))
		}
	}
}

func TestSaveRefusesAnotherKey(t *testing.T) {
	t.Parallel()
	store, pair := Open(t.TempDir(), nil), fixture(t, Client)
	pair.PrivateKey = fixture(t, Serving).PrivateKey
	if store.Save(Client, pair) == nil {
		t.Error("saved a certificate with another's key")
	}
	if _, err := store.Load(Client, files.Read); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Load: %v, want no file", err)
	}
}

func TestReadersSeeOnlyWholePairs(t *testing.T) {
	t.Parallel()
	store := Open(copyOfFixture(t), nil)
	var writers sync.WaitGroup
	for _, pair := range []*tls.Certificate{fixture(t, Client), fixture(t, Serving)} {
		writers.Go(func() {
			for range 20 {
				_, err := store.Load(Client, files.Read)
				if err = errors.Join(err, store.Save(Client, pair)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
}

func TestSaveReplacesALinkInsteadOfFollowingIt(t *testing.T) {
	t.Parallel()
	elsewhere := copyOfFixture(t)
	store := Open(t.TempDir(), nil)
	testkit.Check(t, os.Symlink(filepath.Join(elsewhere, "client.pem"), store.Path(Client)))
	testkit.Check(t, store.Save(Client, fixture(t, Serving)))
	if diff := cmp.Diff(contents(t, fixtureDir), contents(t, elsewhere)); diff != "" {
		t.Error(diff)
	}
}

func TestAbandonedTemporaryFilesAreRemoved(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	const abandoned, inUse = ".client.pem.tmp-OLD", ".client.pem.tmp-NEW"
	testkit.Check(t, os.WriteFile(filepath.Join(dir, abandoned), nil, 0o600))
	testkit.Check(t, os.WriteFile(filepath.Join(dir, inUse), nil, 0o600))
	testkit.Check(t, os.Chtimes(filepath.Join(dir, abandoned), time.Time{}, time.Now().Add(-time.Hour)))
	testkit.Check(t, Open(dir, nil).Save(Client, fixture(t, Client)))
	files := contents(t, dir)
	if _, kept := files[abandoned]; kept {
		t.Error("the abandoned file was kept")
	}
	if _, kept := files[inUse]; !kept {
		t.Error("another writer's file was removed")
	}
}

func TestOwner(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	err := Open(dir, &Owner{UID: 65532, GID: 65533}).Save(Client, fixture(t, Client))
	if os.Geteuid() != 0 {
		if !errors.Is(err, fs.ErrPermission) {
			t.Fatalf("without root: %v, want a permission error", err)
		}
		return
	}
	testkit.Check(t, err)
	for _, name := range []string{".", "format", "client.pem"} {
		var stat syscall.Stat_t
		testkit.Check(t, syscall.Stat(filepath.Join(dir, name), &stat))
		if stat.Uid != 65532 || stat.Gid != 65533 {
			t.Errorf("%s belongs to %d:%d", name, stat.Uid, stat.Gid)
		}
	}
}

// `install` runs as root, and the gate can put anything in its directory.
func TestSaveOpensNoMarkerButAPlainFile(t *testing.T) {
	t.Parallel()
	secret := testkit.File(t, "SECRET")
	for name, plant := range map[string]func(path string) error{
		"link": func(path string) error { return os.Symlink(secret, path) },
		"pipe": func(path string) error { return syscall.Mkfifo(path, 0o600) },
	} {
		dir, pair := t.TempDir(), fixture(t, Client)
		testkit.Check(t, plant(filepath.Join(dir, "format")))
		saved := make(chan error, 1)
		go func() { saved <- Open(dir, &Owner{UID: os.Getuid(), GID: os.Getgid()}).Save(Client, pair) }()
		select {
		case err := <-saved:
			if err == nil || strings.Contains(err.Error(), "SECRET") {
				t.Errorf("%s: got %v, want a refusal to read it", name, err)
			}
		case <-time.After(10 * time.Second):
			t.Errorf("%s: Save hangs", name)
		}
	}
}
