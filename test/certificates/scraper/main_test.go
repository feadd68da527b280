// Package scraper tests what a gate does with the signer's ConfigMap, against a real
// API server and etcd: it admits the scraper's certificate, and drops a stolen CA.
package scraper

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// namesakeToken is one that the API server takes for the scraper's user.
const namesakeToken = "namesake"

type object = map[string]any

// A cluster has one signer, so the tests that run it or stop the API server take turns.
var shared *cluster.Cluster

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	dir, err := os.MkdirTemp("", "tokens")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	options, tokens := chart.WithEndpointSlices(), filepath.Join(dir, "tokens.csv")
	if err := pki.WriteFile(tokens, []byte(namesakeToken+","+names.ScraperUser+",1\n")); err != nil {
		return err
	}
	options.APIServerArgs = []string{"--token-auth-file=" + tokens}
	if shared, err = cluster.Start(options); err != nil {
		return err
	}
	defer shared.Stop()
	m.Run()
	return nil
}

// selfSigned returns a certificate like the signer's for the scraper, good between two offsets from now.
func selfSigned(from, until time.Duration) *pki.Cert {
	key := pki.NewKey()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: names.ScraperUser}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		NotBefore: time.Now().Add(from), NotAfter: time.Now().Add(until),
	}
	return (&pki.CA{Cert: &pki.Cert{Leaf: template, Key: key}}).Issue(template, key)
}

func configMapPath(namespace string) string {
	return "/api/v1/namespaces/" + namespace + "/configmaps/" + names.CA
}

func setData(t testing.TB, path string, data any) {
	t.Helper()
	must.Succeed(t, shared.Client.MergePatch(t.Context(), path, object{"data": data}, nil))
}
