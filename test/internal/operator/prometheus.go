package operator

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/prom"
)

const configFile = "prometheus.yaml"

// AddPrometheus creates the Prometheus object monitoring/k8s, which selects every monitor and rule.
func AddPrometheus(t testing.TB, c *cluster.Cluster) {
	t.Helper()
	c.T(t).Apply(`
apiVersion: v1
kind: Namespace
metadata: {name: monitoring}
---
apiVersion: monitoring.coreos.com/v1
kind: Prometheus
metadata: {name: k8s, namespace: monitoring}
spec:
  serviceMonitorSelector: {}
  serviceMonitorNamespaceSelector: {}
  podMonitorSelector: {}
  podMonitorNamespaceSelector: {}
  ruleSelector: {}
  ruleNamespaceSelector: {}`)
}

// Prometheus runs on what the operator writes. It does the part of the kubelet, which
// mounts that, and of the reloader beside Prometheus.
type Prometheus struct {
	*prom.Prometheus
	c               *cluster.Cluster
	namespace, name string
	dir             string
	mounted         map[string]string

	mu      sync.Mutex
	configs []string
}

// StartPrometheus runs an existing Prometheus object as a service account of its namespace,
// and so with that account's rights to discover targets. The operator must be running.
func StartPrometheus(t testing.TB, c *cluster.Cluster, namespace, name, account string) *Prometheus {
	t.Helper()
	token := pki.TempFile(t, "token", c.T(t).ServiceAccount(namespace, account, cluster.TokenOptions{}).Token)
	must.Succeed(t, c.Client.MergePatch(t.Context(), "/apis/monitoring.coreos.com/v1/namespaces/"+namespace+"/prometheuses/"+name, object{"spec": object{
		// A scrape may take no longer, and the machine may be busy.
		"scrapeInterval":  "5s",
		"apiserverConfig": object{"host": c.URL, "authorization": object{"credentialsFile": token}, "tlsConfig": object{"caFile": c.CAFile}},
		"scrapeClasses":   []object{{"name": "loopback", "default": true, "relabelings": onLoopback()}},
		"alerting":        nil,
	}}, nil))

	p := &Prometheus{c: c, namespace: namespace, name: "prometheus-" + name, dir: t.TempDir()}
	gate.Eventually(t, func() error {
		if _, err := p.mount(t.Context()); err != nil {
			return err
		}
		if config := p.Config(); strings.Contains(config, "kubernetes_sd_configs") && !strings.Contains(config, c.URL) {
			return errors.New("the operator has not seen the change to the Prometheus object")
		}
		return nil
	})
	p.Prometheus = prom.Run(t, "prometheus3", filepath.Join(p.dir, "current", configFile))

	var reloader sync.WaitGroup
	reloader.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(500 * time.Millisecond) {
			// On an error, as in an outage, the files stay as they are.
			if changed, _ := p.mount(t.Context()); changed {
				p.Reload()
			}
		}
	})
	t.Cleanup(reloader.Wait)
	return p
}

// Configs returns each configuration that Prometheus has been given, oldest first.
func (p *Prometheus) Configs() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.configs)
}

// Config returns the last of Configs.
func (p *Prometheus) Config() string {
	configs := p.Configs()
	return configs[len(configs)-1]
}

// mount replaces all the files at once, if any has changed.
func (p *Prometheus) mount(ctx context.Context) (changed bool, err error) {
	files, err := p.read(ctx)
	if err != nil || maps.Equal(files, p.mounted) {
		return false, err
	}
	dir, err := os.MkdirTemp(p.dir, "")
	for name, text := range files {
		file := filepath.Join(dir, name)
		if err == nil {
			err = errors.Join(os.MkdirAll(filepath.Dir(file), 0o750), os.WriteFile(file, []byte(text), 0o600))
		}
	}
	if err != nil {
		return false, err
	}
	if err := errors.Join(os.Symlink(dir, dir+".link"), os.Rename(dir+".link", filepath.Join(p.dir, "current"))); err != nil {
		return false, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mounted, p.configs = files, append(p.configs, files[configFile])
	return true, nil
}

// read returns the files that the pod would have under /etc/prometheus.
func (p *Prometheus) read(ctx context.Context) (map[string]string, error) {
	var config, assets corev1.Secret
	var rules corev1.ConfigMap
	path := "/api/v1/namespaces/" + p.namespace
	if err := errors.Join(
		p.c.Client.Get(ctx, path+"/secrets/"+p.name, &config),
		p.c.Client.Get(ctx, path+"/secrets/"+p.name+"-tls-assets-0", &assets),
		p.c.Client.Get(ctx, path+"/configmaps/"+p.name+"-rulefiles-0", &rules),
	); err != nil {
		return nil, err
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(config.Data[configFile+".gz"]))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(unzipped)
	inPod := strings.NewReplacer("/etc/prometheus/", p.dir+"/current/", "$(POD_NAME)", p.name+"-0", "$(SHARD)", "0")
	files := map[string]string{configFile: inPod.Replace(string(text))}
	for name, data := range assets.Data {
		files["certs/"+name] = string(data)
	}
	for name, data := range rules.Data {
		files["rules/"+rules.Name+"/"+name] = data
	}
	return files, err
}
