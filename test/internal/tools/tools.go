// Package tools provides the programs that the tests and the demo run, at
// pinned versions. Each is fetched or built once, into the user's cache folder,
// which parallel test packages and other checkouts share.
package tools

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

// The pinned versions. etcd/go.mod pins etcd's dependencies as well.
const (
	KubernetesVersion = "1.34.3"
	EtcdVersion       = "3.6.17"
	helmVersion       = "4.2.0"
	linterVersion     = "2.12.2"
	apidiffVersion    = "0.0.0-20261211212107-2c960c75c82f"
)

// The programs that the examples put before and behind the gate.
const (
	LabelProxyVersion  = "0.16.0"
	OAuth2ProxyVersion = "7.15.1"
)

// The Prometheus operator, and a Prometheus with Kubernetes discovery, which Debian's lacks.
// The go.mod files in operator and prometheus pin them.
const (
	OperatorVersion   = "0.93.0"
	PrometheusVersion = "3.16.0"
)

// The programs that make a release, and the one that checks its workflow.
const (
	cosignVersion     = "3.0.4"
	craneVersion      = "0.21.6"
	syftVersion       = "1.44.0"
	actionlintVersion = "1.7.12"
)

// Earlier versions of Kubernetes: the one to upgrade from, and the oldest that the docs claim.
const (
	PreviousKubernetesVersion = "1.33.4"
	OldestKubernetesVersion   = "1.30.3"
)

// Path returns the file of the named program, after fetching it if it is not in
// the cache, with progress on standard error. The names are etcd,
// kube-apiserver, kube-controller-manager, kube-scheduler, kubectl, kubeadm,
// kubelet, kube-proxy, helm, cosign, crane, syft, actionlint, prometheus3,
// prometheus-operator, prometheus-operator-crds (a folder),
// golangci-lint and apidiff; rbacgate and
// rbacgate-race, which are built from this checkout; and release-rbacgate and
// release-source, which are ReleaseCommit's. Any other is looked up on PATH.
// A program of Kubernetes may name another version, as in kubeadm@1.33.4.
func Path(name string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	s := store{dir: filepath.Join(cache, "rbacgate"), releases: "https://dl.k8s.io/release", progress: os.Stderr}
	s.micromamba, _ = exec.LookPath("micromamba")
	return s.path(name)
}

// Must is Path for tests. A missing program fails the test.
func Must(t testing.TB, name string) string {
	t.Helper()
	path, err := Path(name)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

type store struct {
	dir        string
	releases   string // where Kubernetes' release downloads are
	micromamba string // empty where there is none
	progress   io.Writer
}

// program says where one comes from: the conda package where there is one and
// micromamba is at hand, else whatever fallback puts at file.
type program struct {
	version  string
	conda    string
	fallback func(file string) error
}

func (s store) program(name, kubernetes string) (program, bool) {
	download := func(file string) error { return s.download(name, kubernetes, file) }
	switch name {
	case "etcd":
		return program{EtcdVersion, "", buildPinned("etcd", "go.etcd.io/etcd/server/v3")}, true
	case "prometheus3":
		return program{PrometheusVersion, "", buildPinned("prometheus", "github.com/prometheus/prometheus/cmd/prometheus", "-tags=remove_all_sd,enable_kubernetes_sd")}, true
	case "prometheus-operator":
		return program{OperatorVersion, "", buildPinned("operator", operatorModule+"/cmd/operator")}, true
	case "prometheus-operator-crds":
		return program{OperatorVersion, "", copyOperatorCRDs}, true
	case "kube-apiserver", "kube-controller-manager", "kube-scheduler":
		return program{kubernetes, "kubernetes-server", download}, true
	case "kubeadm", "kubelet", "kube-proxy":
		return program{kubernetes, "kubernetes-node", download}, true
	case "prom-label-proxy":
		return program{LabelProxyVersion, "", s.goInstall("github.com/prometheus-community/prom-label-proxy@v" + LabelProxyVersion)}, true
	case "oauth2-proxy":
		return program{OAuth2ProxyVersion, "oauth2-proxy", s.goInstall("github.com/oauth2-proxy/oauth2-proxy/v7@v" + OAuth2ProxyVersion)}, true
	case "kubectl":
		return program{kubernetes, "kubernetes-client", download}, true
	case releaseSource:
		return program{ReleaseCommit[:7], "", exportRelease}, true
	case releaseBinary:
		return program{ReleaseCommit[:7], "", s.buildRelease}, true
	case "apidiff":
		return program{apidiffVersion, "", s.goInstall("golang.org/x/exp/cmd/apidiff@v" + apidiffVersion)}, true
	case "cosign":
		return program{cosignVersion, name, s.goInstall("github.com/sigstore/cosign/v3/cmd/cosign@v" + cosignVersion)}, true
	case "crane":
		return program{craneVersion, name, s.goInstall("github.com/google/go-containerregistry/cmd/crane@v" + craneVersion)}, true
	case "syft":
		return program{syftVersion, name, s.goInstall("github.com/anchore/syft/cmd/syft@v" + syftVersion)}, true
	case "actionlint":
		return program{actionlintVersion, name, s.goInstall("github.com/rhysd/actionlint/cmd/actionlint@v" + actionlintVersion)}, true
	case "helm":
		return program{helmVersion, "kubernetes-helm", s.goInstall("helm.sh/helm/v4/cmd/helm@v" + helmVersion)}, true
	case "golangci-lint":
		return program{linterVersion, "golangci-lint", s.goInstall("github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v" + linterVersion)}, true
	}
	return program{}, false
}

func (s store) path(name string) (string, error) {
	switch name {
	case "rbacgate":
		return s.buildGate("plain")
	case "rbacgate-race":
		return s.buildGate("race", "-race")
	}
	name, kubernetes, _ := strings.Cut(name, "@")
	p, pinned := s.program(name, cmp.Or(kubernetes, KubernetesVersion))
	if !pinned {
		path, err := exec.LookPath(name)
		if err != nil {
			return "", fmt.Errorf("%w; docs/development.md lists the packages to install", err)
		}
		return path, nil
	}
	file := filepath.Join(s.dir, name+"-"+p.version+"-"+runtime.GOARCH, name)
	if _, err := os.Stat(file); err == nil {
		return file, nil
	}
	if err := locked(filepath.Dir(file), func() error { return s.install(p, file) }); err != nil {
		return "", fmt.Errorf("getting %s %s: %w", name, p.version, err)
	}
	return file, nil
}

// install makes file appear whole or not at all.
func (s store) install(p program, file string) error {
	if _, err := os.Stat(file); err == nil {
		return nil // another process held the lock before us
	}
	partial := filepath.Join(filepath.Dir(file), "partial")
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	if err := os.Mkdir(partial, 0o755); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(partial) }()
	name := filepath.Base(file)
	defer s.announce("Getting " + name + " " + p.version + ", once")()
	get := p.fallback
	if p.conda != "" && s.micromamba != "" {
		get = func(file string) error { return s.fromConda(p.conda+"=="+p.version, file) }
	}
	if err := get(filepath.Join(partial, name)); err != nil {
		return err
	}
	return os.Rename(filepath.Join(partial, name), file)
}

// announce prints what, and then that it goes on, until done is called.
func (s store) announce(what string) (done func()) {
	fmt.Fprintf(s.progress, "%s...\n", what)
	start, stop, stopped := time.Now(), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for tick := time.Tick(10 * time.Second); ; {
			select {
			case <-tick:
				fmt.Fprintf(s.progress, "  still at it, %s\n", time.Since(start).Round(time.Second))
			case <-stop:
				return
			}
		}
	}()
	return func() { close(stop); <-stopped }
}

// locked creates dir, and runs f while no other process does so for it.
func locked(dir string, f func() error) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	return f()
}
