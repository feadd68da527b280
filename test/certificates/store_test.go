package certificates

import (
	"bytes"
	"crypto/tls"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

func TestDamagedDirectoryIsSurvived(t *testing.T) {
	t.Parallel()
	s := shared
	saveBoth := func(n *node, cert func(certdir.Usage) []byte) {
		for _, usage := range usages {
			n.writeFile(string(usage)+".pem", cert(usage))
		}
	}
	for _, test := range []struct {
		name, log string
		layOut    func(*node)
	}{
		{"truncated", "ignoring the stored pending key", func(n *node) {
			saveBoth(n, func(u certdir.Usage) []byte { return n.issue(s.CA, u, young).PEM()[:700] })
			n.writeFile("format", nil)
			n.writeFile("client-pending.key", s.CA.Client("x").KeyPEM[:50])
			n.writeFile("serving-pending.key", nil)
		}},
		{"another key", "does not match", func(n *node) {
			saveBoth(n, func(u certdir.Usage) []byte {
				return slices.Concat(n.issue(s.CA, u, young).CertPEM, n.issue(s.CA, u, young).KeyPEM)
			})
		}},
		{"another node's", "its subject is", func(n *node) {
			saveBoth(n, func(u certdir.Usage) []byte { return s.newNode(n.t).issue(s.CA, u, young).PEM() })
		}},
		{"another cluster's", "does not chain to the cluster CA", func(n *node) {
			saveBoth(n, func(u certdir.Usage) []byte { return n.issue(pki.NewCA("kubernetes"), u, young).PEM() })
		}},
		{"expired", "it expired at", func(n *node) { n.install(expired, expired) }},
		{"killed while saving a key", "certificate issued", func(n *node) {
			n.writeFile(".client-pending.key.tmp-KILLED", s.CA.Client("x").KeyPEM[:50])
		}},
		{"killed before dropping the key", "certificate issued", func(n *node) {
			for _, usage := range usages {
				cert := n.issue(s.CA, usage, due)
				n.save(usage, cert)
				must.Succeed(n.t, n.store().SavePendingKey(usage, cert.Key))
			}
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			n := s.newNode(t).register().withBootstrap()
			test.layOut(n)
			before := n.files()
			g := n.start()
			g.WaitLog(test.log)
			awaitIssued(g, usages...)
			n.expectRenewed(g)
			for _, usage := range usages {
				old, err := tls.X509KeyPair(before[string(usage)+".pem"], before[string(usage)+".pem"])
				if err == nil && bytes.Equal(old.Leaf.RawSubjectPublicKeyInfo, n.stored(usage).RawSubjectPublicKeyInfo) {
					t.Errorf("the %s key was used again", usage)
				}
			}
			n.expectRequests(1, 1)
		})
	}

	// Permissions would not stop root, so a file stands where the directory should.
	t.Run("unwritable", func(t *testing.T) {
		t.Parallel()
		n := s.newNode(t).register().withBootstrap()
		n.dir = pki.TempFile(t, "pki", "")
		g := n.start()
		n.awaitWorking(g)
		g.WaitLog("cannot save the certificate; carrying on from memory")
		n.expectRequests(1, 1)
	})
}

func TestDirectoryOfANewerFormatIsLeftAlone(t *testing.T) {
	t.Parallel()
	s := shared
	n := s.newNode(t).register().withBootstrap().install(young, young)
	n.kubeconfig = ""
	n.writeFile("format", []byte("2\n"))
	before := n.files()
	g := n.start()
	n.awaitWorking(g)
	g.WaitLog("only knows format 1")
	n.expectRequests(1, 1)
	if !maps.EqualFunc(before, n.files(), bytes.Equal) {
		t.Error("the directory was changed")
	}
}

func (n *node) files() map[string][]byte {
	n.t.Helper()
	entries, _ := os.ReadDir(n.dir) // it may be missing
	files := map[string][]byte{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(n.dir, entry.Name()))
		must.Succeed(n.t, err)
		files[entry.Name()] = data
	}
	return files
}

// expectRenewed checks that the gate works, and has stored what it serves.
func (n *node) expectRenewed(g *gate.Gate) {
	n.t.Helper()
	if !n.awaitWorking(g).Equal(n.stored(certdir.Serving)) {
		n.t.Error("the certificate served is not the one stored")
	}
	for _, usage := range usages {
		if left := time.Until(n.stored(usage).NotAfter); left <= due.until {
			n.t.Errorf("the stored %s certificate has %s left", usage, left)
		}
	}
}
