// Package stacks_test runs what we ship for other projects' monitoring stacks, with the real
// signer, gates, operator and Prometheus. Small servers stand in for the exporters.
package stacks_test

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/operator"
)

const (
	image = "localhost/rbacgate:dev"
	node  = "cp-1"
)

// kubelet does that program's part for one control-plane node.
type kubelet struct {
	t       *testing.T
	c       *cluster.Cluster
	release *chart.Release
	ip      string
	// accounts are those of the sidecars.
	accounts []string
}

// newIP returns an address on loopback, so that pods can have the ports that their manifests say.
func newIP() string {
	return fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(250), rand.IntN(250), 1+rand.IntN(250))
}

// newKubelet registers the node, and starts the release's signer.
func newKubelet(t *testing.T, c *cluster.Cluster, release *chart.Release) *kubelet {
	t.Helper()
	k := &kubelet{t: t, c: c, release: release, ip: newIP()}
	release.AddNode(node, k.ip, true)
	c.T(t).Kubectl("patch", "deployment/rbacgate-signer", "--namespace="+chart.Namespace, "--type=json",
		`--patch=[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"--allowed-cidrs=127.0.0.0/8"}]`)
	release.StartSigner()
	return k
}

// startNodeGate runs the pod of the control plane's DaemonSet.
func (k *kubelet) startNodeGate() {
	k.t.Helper()
	k.release.StartGate("DaemonSet/rbacgate-control-plane", node, k.ip)
	operator.Publish(k.t, k.c, chart.Namespace, "rbacgate-control-plane-"+node, "")
}

// start places pod, and runs each of its gates as its account. It returns the pod's IP.
func (k *kubelet) start(pod *corev1.Pod) string {
	k.t.Helper()
	h, ip := k.c.T(k.t), newIP()
	if pod.Spec.HostNetwork {
		ip = k.ip
	}
	k.release.Place(pod, node, ip)
	operator.Publish(k.t, k.c, pod.Namespace, pod.Name, "")
	for _, container := range pod.Spec.Containers {
		if container.Image != image {
			continue
		}
		account := h.ServiceAccount(pod.Namespace, pod.Spec.ServiceAccountName, cluster.TokenOptions{Pod: pod.Name})
		k.accounts = append(k.accounts, account.User)
		// --node-ip keeps a listener with no host to the pod's own address.
		gate.Start(k.t, append(k.args(pod, container, ip), "--node-ip="+ip, "--kubeconfig="+h.Kubeconfig(cluster.Credential{Token: account.Token}))...)
	}
	return ip
}

// args expands a container's arguments. Its ConfigMaps become folders, and each upstream a stand-in.
func (k *kubelet) args(pod *corev1.Pod, container corev1.Container, ip string) []string {
	k.t.Helper()
	standIn := func(text string) string {
		return regexp.MustCompile(`http://127\.0\.0\.1:\d+`).ReplaceAllStringFunc(text, func(string) string {
			return gate.NewUpstream(k.t, gate.UpstreamOptions{}).URL
		})
	}
	var replacements []string
	for _, env := range container.Env {
		if env.ValueFrom != nil && strings.HasPrefix(env.ValueFrom.FieldRef.FieldPath, "status.podIP") {
			replacements = append(replacements, "$("+env.Name+")", ip)
		}
	}
	for _, mount := range container.VolumeMounts {
		volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		if volume.ConfigMap == nil {
			continue
		}
		var configMap corev1.ConfigMap
		must.Succeed(k.t, k.c.Client.Get(k.t.Context(), "/api/v1/namespaces/"+pod.Namespace+"/configmaps/"+volume.ConfigMap.Name, &configMap))
		dir := k.t.TempDir()
		for name, text := range configMap.Data {
			must.Write(k.t, filepath.Join(dir, name), standIn(text))
		}
		replacements = append(replacements, mount.MountPath, dir)
	}
	var args []string
	for _, arg := range container.Args {
		args = append(args, standIn(strings.NewReplacer(replacements...).Replace(arg)))
	}
	return args
}

// awaitProbes waits until each probe passes that goes to the pod's IP.
func (k *kubelet) awaitProbes(pod *corev1.Pod, ip string) {
	k.t.Helper()
	// As for the real one, any certificate will do.
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	for _, container := range pod.Spec.Containers {
		for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
			if probe == nil || probe.HTTPGet.Host != "" {
				continue
			}
			get := probe.HTTPGet
			port := get.Port.IntVal
			if get.Port.Type == intstr.String {
				i := slices.IndexFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.Name == get.Port.StrVal })
				if i < 0 {
					k.t.Fatalf("%s probes the port %s, which is not among its own", container.Name, get.Port.StrVal)
				}
				port = container.Ports[i].ContainerPort
			}
			url := strings.ToLower(string(get.Scheme)) + "://" + net.JoinHostPort(ip, strconv.Itoa(int(port))) + "/" + strings.TrimPrefix(get.Path, "/")
			gate.Eventually(k.t, func() error {
				response, err := client.Get(url)
				if err != nil {
					return err
				}
				_ = response.Body.Close()
				if response.StatusCode != http.StatusOK {
					return fmt.Errorf("%s: %s", url, response.Status)
				}
				return nil
			})
		}
	}
}

// scrapeJob is what the tests read of a job in Prometheus's configuration.
type scrapeJob struct {
	Name            string `json:"job_name"`
	Scheme          string
	Authorization   any
	BearerToken     string `json:"bearer_token"`
	BearerTokenFile string `json:"bearer_token_file"`
	TLS             struct {
		InsecureSkipVerify bool   `json:"insecure_skip_verify"`
		CAFile             string `json:"ca_file"`
	} `json:"tls_config"`
}

func scrapeJobs(t *testing.T, p *operator.Prometheus) []scrapeJob {
	t.Helper()
	var config struct {
		Jobs []scrapeJob `json:"scrape_configs"`
	}
	must.Succeed(t, yaml.Unmarshal([]byte(p.Config()), &config))
	return config.Jobs
}

// expectVerifiedWithNoToken checks the jobs that the operator made of monitors, such as serviceMonitor/monitoring/web.
func (k *kubelet) expectVerifiedWithNoToken(p *operator.Prometheus, monitors ...string) {
	k.t.Helper()
	jobs := scrapeJobs(k.t, p)
	for _, monitor := range monitors {
		found := false
		for _, job := range jobs {
			if !strings.HasPrefix(job.Name, monitor+"/") {
				continue
			}
			found = true
			if job.Scheme != "https" || job.TLS.InsecureSkipVerify || job.TLS.CAFile == "" ||
				job.Authorization != nil || job.BearerToken != "" || job.BearerTokenFile != "" {
				k.t.Errorf("want verified TLS and no token, got %+v", job)
			}
		}
		if !found {
			k.t.Errorf("Prometheus has no job for %s", monitor)
		}
	}
	for _, account := range k.accounts {
		tokenReviews, _ := k.c.T(k.t).Reviews(account)
		expect.Equal(k.t, "tokens that "+account+" asked about", tokenReviews, 0)
	}
}

// awaitUp waits until Prometheus has that many targets of each job, all up.
func awaitUp(p *operator.Prometheus, targets map[string]int) {
	for job, count := range targets {
		p.Await(fmt.Sprintf(`sum(up{job=%q}) == %d and count(up{job=%[1]q}) == %[2]d`, job, count))
	}
}
