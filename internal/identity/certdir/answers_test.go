package certdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestAnswerThatCannotBeReplacedIsRemoved(t *testing.T) {
	dir := t.TempDir()
	list := Open(dir, nil).Scrapers("signer")
	testkit.Check(t, list.Save("revoked since"))
	// With a link for its marker, the directory can be read and not written.
	marker := filepath.Join(dir, formatFile)
	testkit.Check(t, errors.Join(os.Remove(marker), os.Symlink(testkit.File(t, format), marker)))
	if text, err := list.Load(); text != "revoked since" {
		t.Fatalf("got %q and %v", text, err)
	}
	if list.Save("") == nil {
		t.Fatal("the directory was written")
	}
	if text, err := list.Load(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %q and %v", text, err)
	}
}

func TestAnswerInALaterFormatIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	list := Open(dir, nil).Scrapers("signer")
	testkit.Check(t, list.Save("theirs"))
	testkit.Write(t, filepath.Join(dir, formatFile), "2")
	if _, err := list.Load(); !errors.Is(err, ErrUnknownFormat) || !errors.Is(list.Save("ours"), ErrUnknownFormat) {
		t.Errorf("it was read or written: %v", err)
	}
	testkit.Contains(t, contents(t, dir)[scrapersFile], "theirs")
}
