// Package controlplane_test takes gates through the events of a cluster's life that
// need no kubelet. They run on loopback addresses, with the chart's flags and RBAC.
package controlplane_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

const (
	controlPlane = "DaemonSet/rbacgate-control-plane"
	workers      = "DaemonSet/rbacgate-workers"
)

// With these caches, each scrape needs two reviews.
const values = `
signer: {allowedCIDRs: [127.0.0.0/8]}
approver: {allowedCIDRs: [127.0.0.0/8]}
daemonSets: {extraArgs: [--tls-reload-interval=1s, --token-cache-ttl=1ms, --authorized-cache-ttl=1ms]}
`

// world is a cluster with the chart installed.
type world struct {
	*cluster.Cluster
	t       *testing.T
	release *chart.Release
	roots   *x509.CertPool
	token   string // the scraper's
}

func forEachAuthority(t *testing.T, options cluster.Options, test func(*testing.T, world)) {
	options.ControllerManager = true
	for _, authority := range []string{"own", "cluster"} {
		t.Run(authority, func(t *testing.T) {
			w := world{Cluster: cluster.New(t, options), t: t}
			w.release = chart.Install(t, w.Cluster, "certificates: {authority: "+authority+"}"+values)
			w.token = w.T(t).ServiceAccount(chart.Namespace, "rbacgate-scraper", cluster.TokenOptions{}).Token
			if authority == "own" {
				w.release.StartSigner()
				w.roots = x509.NewCertPool()
				w.roots.AppendCertsFromPEM([]byte(w.release.Bundle()))
			} else {
				w.release.StartApprover()
				w.roots = w.CA.Pool()
			}
			test(t, w)
		})
	}
}

// pod is one of a DaemonSet's. Its methods do the kubelet's part.
type pod struct {
	*gate.Gate
	w                        world
	object                   *corev1.Pod
	node, certDir, tokenFile string
}

// addNode makes a Node with a gate that serves.
func (w world) addNode(daemonSet, node, ip string) *pod {
	w.t.Helper()
	w.release.AddNode(node, ip, daemonSet == controlPlane)
	return w.addPod(daemonSet, node, ip)
}

func (w world) addPod(daemonSet, node, ip string) *pod {
	w.t.Helper()
	p := &pod{w: w, object: w.release.Pod(daemonSet), node: node, certDir: w.t.TempDir(), tokenFile: filepath.Join(w.t.TempDir(), "token")}
	w.release.Place(p.object, node, ip)
	p.projectToken()
	p.start(ip)
	p.awaitServing()
	return p
}

func (p *pod) projectToken() {
	p.w.t.Helper()
	account := p.w.T(p.w.t).ServiceAccount(p.object.Namespace, p.object.Spec.ServiceAccountName, cluster.TokenOptions{Pod: p.object.Name})
	if err := pki.WriteFile(p.tokenFile, []byte(account.Token)); err != nil {
		p.w.t.Fatal(err)
	}
}

// start runs the container, whose volumes outlive it.
func (p *pod) start(ip string) {
	p.w.t.Helper()
	p.Gate = gate.Start(p.w.t, append(chart.Args(p.object, p.node, ip),
		"--cert-dir="+p.certDir, "--kubeconfig="+p.w.T(p.w.t).Kubeconfig(cluster.Credential{TokenFile: p.tokenFile}))...)
}

func (p *pod) awaitServing() {
	p.w.t.Helper()
	client, url := p.w.client(), p.URL("kube-proxy")+"/metrics"
	gate.Eventually(p.w.t, func() error { return client.Check(url, http.StatusOK) })
}

// renew has the gate ask for a serving certificate, and returns what waits until it has a new one.
func (p *pod) renew() (await func()) {
	t := p.w.t
	t.Helper()
	before := p.certificate()
	must.Succeed(t, os.Remove(filepath.Join(p.certDir, "serving.pem")))
	return func() {
		t.Helper()
		gate.Eventually(t, func() error {
			if p.certificate().Equal(before) {
				return fmt.Errorf("the gate on %s has no new certificate", p.node)
			}
			return nil
		})
	}
}

func (p *pod) certificate() *x509.Certificate {
	p.w.t.Helper()
	client := p.w.client()
	defer client.Transport.CloseIdleConnections()
	return client.Get(p.URL("kube-proxy") + "/healthz").TLS.PeerCertificates[0]
}

// client is a scraper that verifies.
func (w world) client() *gate.Client {
	client := gate.NewClient(w.t, gate.ClientOptions{Token: w.token, HTTP2: true})
	client.Transport.TLSClientConfig.RootCAs = w.roots
	client.HTTP.Timeout = 10 * time.Second // Prometheus's default
	return client
}

// scraper scrapes one URL some ten times a second. Each failure fails the test.
type scraper struct {
	t     *testing.T
	count atomic.Int64
	stop  func()
}

func (p *pod) scrape(preset, path string) *scraper {
	t, client, url := p.w.t, p.w.client(), p.URL(preset)+path
	s := &scraper{t: t}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	var failures []string
	running.Go(func() {
		for ticks := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-ticks {
			if err := client.Check(url, http.StatusOK); err != nil {
				failures = append(failures, time.Now().Format(time.StampMilli)+" "+strings.TrimSpace(err.Error()))
			}
			if s.count.Add(1)%10 == 0 {
				client.Transport.CloseIdleConnections() // so that the certificate is verified again
			}
		}
	})
	s.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		t.Logf("%s on %s: %d of %d scrapes failed", preset, p.node, len(failures), s.count.Load())
		if len(failures) > 0 {
			t.Errorf("the first of them:\n%s", strings.Join(failures[:min(len(failures), 10)], "\n"))
		}
	})
	t.Cleanup(s.stop)
	return s
}

// awaitScrapes waits until each has scraped ten times more.
func awaitScrapes(scrapers ...*scraper) {
	var from []int64
	for _, s := range scrapers {
		from = append(from, s.count.Load())
	}
	for i, s := range scrapers {
		if err := proc.Poll(proc.Timeout, func() error {
			if done := s.count.Load() - from[i]; done < 10 {
				return fmt.Errorf("only %d scrapes have ended", done)
			}
			return nil
		}); err != nil {
			s.t.Fatal(err)
		}
	}
}
