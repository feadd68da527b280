package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	namespace = "bench"
	scrapers  = "system:serviceaccounts:" + namespace
	proxyUser = "bench-proxy"
	nodeIP    = "127.0.0.2"
)

// lab is the control plane, upstream and credentials that all rivals share.
type lab struct {
	cluster  *cluster.Cluster
	pages    pages
	upstream *httptest.Server
	rivals   []rival

	certFile, keyFile, kubeconfig string
	tokens                        []string
	scraper                       *pki.Cert
}

func newLab(gate, before string) (*lab, error) {
	var err error
	if gate == "" {
		if gate, err = tools.Path("rbacgate"); err != nil {
			return nil, err
		}
	}
	l := &lab{rivals: []rival{{"rbacgate", gate}}}
	if binary := os.Getenv("PEER_BIN"); binary != "" {
		l.rivals = append(l.rivals, rival{peerName, binary})
	}
	if before != "" {
		l.rivals = append(l.rivals, rival{"rbacgate before", before})
	}
	if l.cluster, err = cluster.Start(cluster.Options{Scheduler: true}); err != nil {
		return nil, err
	}
	if err := cmp.Or(l.makeCredentials(), l.startUpstream()); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *lab) close() {
	if l.upstream != nil {
		l.upstream.Close()
	}
	l.cluster.Stop()
}

func (l *lab) makeCredentials() error {
	c := l.cluster
	l.certFile, l.keyFile, l.kubeconfig = filepath.Join(c.Dir, "proxy.crt"), filepath.Join(c.Dir, "proxy.key"), filepath.Join(c.Dir, "proxy.conf")
	l.scraper = c.CA.Client("scraper", scrapers)
	_, proxyErr := c.Grant(cluster.User(proxyUser), cluster.CreateReviews(), cluster.GetPaths("/metrics"),
		rbacv1.PolicyRule{Verbs: []string{"list", "watch"}, APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{names.CA}})
	_, scraperErr := c.Grant(cluster.Group(scrapers), cluster.GetPaths("/metrics"))
	_, namespaceErr := l.callers(1)
	list := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: names.CA}, Data: map[string]string{names.Scrapers: string(l.scraper.CertPEM)}}
	return errors.Join(proxyErr, scraperErr, namespaceErr,
		c.Client.Create(context.Background(), "/api/v1/namespaces/"+namespace+"/configmaps", list, nil),
		c.CA.Server().Write(l.certFile, l.keyFile),
		pki.WriteFile(l.kubeconfig, c.KubeconfigFor(cluster.Credential{Cert: c.CA.Client(proxyUser)})))
}

// callers returns the tokens of so many different accounts.
func (l *lab) callers(count int) ([]string, error) {
	for len(l.tokens) < count {
		account, err := l.cluster.ServiceAccount(namespace, fmt.Sprint("scraper-", len(l.tokens)), cluster.TokenOptions{})
		if err != nil {
			return nil, err
		}
		l.tokens = append(l.tokens, account.Token)
	}
	return l.tokens[:count], nil
}

// startUpstream serves a copy of the real scheduler's page.
func (l *lab) startUpstream() error {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{
		Certificates:       []tls.Certificate{l.scraper.TLS()},
		InsecureSkipVerify: true, // the scheduler we started has only a throwaway certificate
	}}}
	defer client.CloseIdleConnections()
	response, err := client.Get("https://" + proc.Loopback(l.cluster.Ports.Scheduler) + "/metrics")
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return errors.Join(err, errors.New("the scheduler answered "+response.Status))
	}
	l.pages = newPages(page)
	l.upstream = httptest.NewServer(l.pages)
	return nil
}
