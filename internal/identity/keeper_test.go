package identity

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func expired(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Second) }

func TestStaleStoredCertificateIsServedUntilReplaced(t *testing.T) {
	for why, edit := range map[string]func(*x509.Certificate){
		"it expired":             expired,
		"it is not valid before": func(c *x509.Certificate) { c.NotBefore = time.Now().Add(day) },
		"it is for [192.0.2.9]":  func(c *x509.Certificate) { c.IPAddresses = []net.IP{net.IPv4(192, 0, 2, 9)} },
		"it is for [192.0.2.1 x": func(c *x509.Certificate) { c.DNSNames = []string{"x"} },
	} {
		t.Run(why, func(t *testing.T) {
			simulate(t, certdir.Serving, func(_ *testing.T, w *world) {
				stale := w.store(edit)
				w.decide = leavePending
				w.start()
				w.expectInUse(stale)
				w.expectLog(why)
				w.locked(func() { w.signing(nil)(w.requests[0]) })
				w.pass(time.Minute)
				w.expectGood()
			})
		})
	}
}

func TestAnotherIdentityIsNeverUsed(t *testing.T) {
	for name, edit := range map[string]func(*x509.Certificate){
		"node":  func(c *x509.Certificate) { c.Subject.CommonName = "rbacgate:node:cp2" },
		"group": func(c *x509.Certificate) { c.Subject.Organization = append(c.Subject.Organization, "system:masters") },
		"usage": func(c *x509.Certificate) { c.ExtKeyUsage[0] = x509.ExtKeyUsageServerAuth },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, certdir.Client, func(t *testing.T, w *world) {
				w.store(edit)
				w.decide = leavePending
				w.start()
				if w.keeper.certificate() != nil {
					t.Error("it is in use")
				}
				w.expectLog("ignoring the stored certificate")
			})
		})
	}
}

func TestNewCAIsFollowed(t *testing.T) {
	simulate(t, certdir.Serving, func(t *testing.T, w *world) {
		w.start()
		w.trust(w.newSigner())
		w.pass(time.Second)
		if _, err := w.expectGood().Verify(x509.VerifyOptions{Roots: w.ca}); err != nil {
			t.Error(err)
		}
		w.expectRequests(2, 2)
	})
}

func TestResignedPairEndsTheWait(t *testing.T) {
	simulate(t, certdir.Serving, func(_ *testing.T, w *world) {
		w.decide = leavePending
		w.start()
		w.pass(time.Hour)
		resigned := w.store(nil)
		w.poll()
		w.locked(func() {
			w.calls = 0
			w.signing(nil)(w.requests[0])
		})
		w.pass(day)
		w.expectInUse(resigned)
		w.expectCalls(0, 0)
	})
}

func TestResignedPairMayArriveBeforeItsCA(t *testing.T) {
	simulate(t, certdir.Serving, func(_ *testing.T, w *world) {
		old := w.store(nil)
		w.start()
		ca := w.newSigner()
		resigned := w.store(nil)
		w.poll()
		w.expectInUse(old)
		w.trust(ca)
		w.pass(time.Hour)
		w.expectInUse(resigned)
		w.expectRequests(0, 0)
	})
}

func TestDamagedFileIsMendedAndARemovedDirectoryIsNot(t *testing.T) {
	simulate(t, certdir.Client, func(t *testing.T, w *world) {
		good := w.store(nil)
		w.start()
		if err := os.Truncate(filepath.Join(w.dir, "client.pem"), 100); err != nil {
			t.Fatal(err)
		}
		w.poll()
		w.poll()
		w.start()
		w.expectInUse(good)

		if err := os.RemoveAll(w.dir); err != nil {
			t.Fatal(err)
		}
		w.poll()
		w.pass(time.Hour)
		w.expectInUse(good)
		w.expectRequests(0, 0)
		if _, err := os.Stat(w.dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the directory is back: %v", err)
		}
	})
}

func TestRemovedFileIsReplacedWhileItsCertificateStaysInUse(t *testing.T) {
	simulate(t, certdir.Serving, func(t *testing.T, w *world) {
		old := w.store(nil)
		w.decide = leavePending
		w.start()
		if err := os.Remove(filepath.Join(w.dir, "serving.pem")); err != nil {
			t.Fatal(err)
		}
		w.poll()
		w.pass(time.Hour)
		if !w.expectGood().Equal(old) {
			t.Error("the old certificate was dropped before there was a new one")
		}
		w.locked(func() { w.signing(nil)(w.requests[0]) })
		w.pass(day)
		w.poll()
		w.start()
		if w.expectGood().Equal(old) {
			t.Error("the removed certificate was written back")
		}
		w.expectRequests(1, 1)
	})
}

func TestOtherAuthorityIsNeverServed(t *testing.T) {
	fromOwn := func(c *x509.Certificate) { c.Subject = pkix.Name{CommonName: "rbacgate node cp1.example.com"} }
	for name, test := range map[string]struct {
		signer string
		stored func(*x509.Certificate)
	}{
		"cluster to own":        {names.OwnSigner, nil},
		"own to cluster":        {names.ServingSigner, fromOwn},
		"own to another signer": {"example.com/vault", fromOwn},
		"a CA":                  {names.OwnSigner, func(c *x509.Certificate) { fromOwn(c); c.IsCA, c.BasicConstraintsValid = true, true }},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, certdir.Serving, func(t *testing.T, w *world) {
				w.store(test.stored)
				pending := newKey()
				if err := certdir.Open(w.dir, nil).SavePendingKey(certdir.Serving, pending); err != nil {
					t.Fatal(err)
				}
				w.request.signer, w.decide = test.signer, leavePending
				w.start()
				if w.requests[0].Name == must(w.request.withKey(pending)).object.Name {
					t.Error("the key that was offered to the other authority is used again")
				}
				if w.keeper.certificate() != nil {
					t.Error("it is in use")
				}
				w.expectLog("ignoring the stored certificate")
			})
		})
	}
}

func TestWorsePairDoesNotReplaceAGoodOne(t *testing.T) {
	simulate(t, certdir.Client, func(_ *testing.T, w *world) {
		good := w.store(nil)
		w.start()
		w.store(expired)
		w.poll()
		w.expectInUse(good)
		w.expectLog("it is worse than the one in use: it expired")
	})
}

func TestDirectoryThatBecomesWritable(t *testing.T) {
	simulate(t, certdir.Client, func(t *testing.T, w *world) {
		obstacle := filepath.Join(w.dir, "file")
		w.dir = filepath.Join(obstacle, "pki")
		if err := os.WriteFile(obstacle, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		w.start()
		issued := w.expectGood()
		w.expectLog("carrying on from memory")
		if err := os.Remove(obstacle); err != nil {
			t.Fatal(err)
		}
		w.poll()
		w.start()
		w.expectInUse(issued)
	})
}

func TestPendingKeyOfTheStoredPairIsNotUsedAgain(t *testing.T) {
	simulate(t, certdir.Client, func(t *testing.T, w *world) {
		old := w.store(expired)
		store := certdir.Open(w.dir, nil)
		pair := must(store.Load(certdir.Client, files.Read))
		if err := store.SavePendingKey(certdir.Client, pair.PrivateKey.(crypto.Signer)); err != nil {
			t.Fatal(err)
		}
		w.start()
		if bytes.Equal(w.expectGood().RawSubjectPublicKeyInfo, old.RawSubjectPublicKeyInfo) {
			t.Error("the new certificate has the old key")
		}
		if _, err := store.PendingKey(certdir.Client); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("pending key: %v, want none", err)
		}
	})
}

func TestFileRemovedBeforeAnyPollSawItIsReplaced(t *testing.T) {
	simulate(t, certdir.Serving, func(t *testing.T, w *world) {
		w.start()
		if err := os.Remove(filepath.Join(w.dir, "serving.pem")); err != nil {
			t.Fatal(err)
		}
		w.poll()
		w.pass(time.Minute)
		w.poll()
		w.expectRequests(2, 2)
	})
}

// The directory can still be read, as on a full disk, so its older certificate is there at every look.
func TestCertificateThatCannotBeSavedIsNotLostToTheOldOne(t *testing.T) {
	simulate(t, certdir.Serving, func(t *testing.T, w *world) {
		old := w.store(nil)
		marker := filepath.Join(w.dir, "format")
		testkit.Check(t, os.Remove(marker))
		testkit.Check(t, os.Symlink(testkit.File(t, "1"), marker)) // which no write follows
		w.start()
		w.pass(28 * day)
		renewed := w.expectGood()
		if renewed.Equal(old) {
			t.Error("the old certificate is in use")
		}
		w.expectLog("cannot save the certificate")
		testkit.Check(t, os.Remove(marker))
		w.poll()
		w.start()
		w.expectInUse(renewed)
		w.expectRequests(1, 1)
	})
}
