package files_test

import (
	"crypto/tls"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func newPoller() (*files.Poller, *testkit.Log, *prometheus.Registry) {
	log, metrics := &testkit.Log{}, prometheus.NewRegistry()
	return files.NewPoller(10*time.Second, slog.New(slog.NewTextHandler(log, nil)), metrics), log, metrics
}

func TestBadVersionKeepsTheLastGoodOneAndSaysSoOnce(t *testing.T) {
	a, b := testkit.SelfSigned(t, "a"), testkit.SelfSigned(t, "b")
	certFile, keyFile := testkit.File(t, a.CertPEM), testkit.File(t, a.KeyPEM)
	poller, log, metrics := newPoller()
	value, err := files.Watch(poller, certFile, files.KeyPair(certFile, keyFile))
	testkit.Check(t, err)

	loads := 0.0
	for _, step := range []struct {
		name, file, content, want string
		loaded, rejected          float64
	}{
		{"the same bytes", certFile, a.CertPEM, "a", 0, 0},
		{"a certificate before its key", certFile, b.CertPEM, "a", 0, 1},
		{"half a key", keyFile, b.KeyPEM[:100], "a", 0, 2},
		{"the key", keyFile, b.KeyPEM, "b", 1, 2},
		{"no certificate", certFile, "", "b", 1, 3},
		{"saved on Windows", certFile, "\ufeff" + strings.ReplaceAll(b.CertPEM, "\n", "\r\n"), "b", 2, 3},
	} {
		if testkit.Write(t, step.file, step.content); step.content == "" {
			testkit.Check(t, os.Remove(step.file))
		}
		before := value.Get()
		poller.Poll()
		poller.Poll()
		count := func(result string) float64 {
			return testkit.Sum(t, metrics, "rbacgate_file_reloads_total", "result="+result)
		}
		if got := value.Get().Leaf.Subject.CommonName; got != step.want || count("loaded") != step.loaded || count("rejected") != step.rejected ||
			strings.Count(log.String(), "keeping the last good") != int(step.rejected) {
			t.Fatalf("%s: got %s, %v loaded and %v rejected:\n%s", step.name, got, count("loaded"), count("rejected"), log)
		}
		if (value.Get() == before) != (step.loaded == loads) {
			t.Errorf("%s: the pointer must change with the value, and only then", step.name)
		}
		loads = step.loaded
	}
}

// The kubelet updates a Secret volume by swapping a symbolic link.
func TestRunFollowsASwappedLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := filepath.Join(t.TempDir(), "token")
		point := func(content string) {
			testkit.Check(t, os.Symlink(testkit.File(t, content), link+".new"))
			testkit.Check(t, os.Rename(link+".new", link))
		}
		point("old")
		poller, _, _ := newPoller()
		value, err := files.Watch(poller, link, func(read files.ReadFunc) ([]byte, error) { return read(link) })
		testkit.Check(t, err)
		go poller.Run(t.Context())
		point("new")
		for _, want := range []string{"old", "new"} {
			time.Sleep(6 * time.Second)
			if got := string(value.Get()); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	})
}

func TestFirstLoadMustSucceedUnlessOptional(t *testing.T) {
	file := filepath.Join(t.TempDir(), "pair")
	poller, _, _ := newPoller()
	if _, err := files.Watch(poller, file, files.KeyPair(file, file)); !os.IsNotExist(err) {
		t.Errorf("got %v", err)
	}
	value, err := files.Watch(poller, file, files.OptionalAtFirst(files.KeyPair(file, file)))
	if testkit.Check(t, err); value.Get() != (*tls.Certificate)(nil) {
		t.Error("got a certificate from nothing")
	}
	cert := testkit.SelfSigned(t, "a")
	for _, content := range []string{cert.CertPEM + cert.KeyPEM, "junk"} {
		testkit.Write(t, file, content)
		poller.Poll()
		if got := value.Get(); got == nil || !got.Leaf.Equal(cert.Leaf) {
			t.Errorf("after %.10q: got %v", content, got)
		}
	}
}

func TestCertPool(t *testing.T) {
	cert := testkit.SelfSigned(t, "a")
	for content, good := range map[string]bool{
		"# a note\n" + cert.CertPEM + cert.KeyPEM: true,
		"":          false,
		cert.KeyPEM: false,
		cert.CertPEM + strings.Repeat("\n", 4<<20): false,
	} {
		pool, err := files.CertPool(testkit.File(t, content), slog.Default())(files.Read)
		if (err == nil) != good || good && !pool.Equal(cert.Pool()) {
			t.Errorf("%.30q, %d bytes: got %v", content, len(content), err)
		}
	}
}

func TestNewBundleWithAFaultIsUsedAndNamed(t *testing.T) {
	a, b := testkit.SelfSigned(t, "a"), testkit.SelfSigned(t, "b")
	file := testkit.File(t, a.CertPEM)
	poller, log, _ := newPoller()
	value, err := files.Watch(poller, file, files.CertPool(file, slog.New(slog.NewTextHandler(log, nil))))
	testkit.Check(t, err)
	testkit.Write(t, file, b.CertPEM+a.CertPEM[:100])
	if poller.Poll(); !value.Get().Equal(b.Pool()) {
		t.Error("the new CA is not the one in use")
	}
	testkit.Contains(t, log.String(), `has faults" file=`+file)
}
