package operator_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	changelog = "../CHANGELOG.md"
	// gateJobs are the monitors that need a credential.
	gateJobs = 5
)

// upgrade is the last release, running and scraped, with the authority own and its monitors.
type upgrade struct {
	*world
	helm bool
	// dir has this checkout's deploy folder, for this control plane's ports.
	dir   string
	token string
}

func newUpgrade(t *testing.T, helm bool) upgrade {
	t.Helper()
	u := upgrade{world: newWorld(t), helm: helm, dir: must.Repo(t)}
	h := u.T(t)
	// That release gave Prometheus no right to discover its targets.
	h.Kubectl("create", "clusterrole", "discovery", "--verb=list,watch", "--resource=services,endpoints,pods")
	h.Kubectl("create", "clusterrolebinding", "discovery", "--clusterrole=discovery", "--serviceaccount=monitoring:prometheus-k8s")
	var release *chart.Release
	if helm {
		release = chart.HelmInstall(t, u.Cluster, filepath.Join(tools.ReleaseSource(t), "deploy", "chart"), monitorsOn, "--set=certificates.authority=own")
	} else {
		release = chart.NewRelease(t, u.Cluster)
		old := plainManifests(t, tools.ReleaseSource(t), release)
		h.Kubectl("apply", "--filename="+filepath.Join(old, "deploy", "own-ca.yaml"), "--filename="+filepath.Join(old, "deploy", "monitors.yaml"))
		h.AwaitRBAC()
		release.Manifests = chart.Parse(t, gate.Result{Stdout: must.Read(t, old, "deploy", "own-ca.yaml")})
		u.dir = plainManifests(t, must.Repo(t), release)
	}
	release.Binary = tools.ReleaseBinary(t)
	u.start(release)
	u.awaitUp(targets)
	var secret corev1.Secret
	must.Succeed(t, u.Client.Get(t.Context(), "/api/v1/namespaces/"+chart.Namespace+"/secrets/rbacgate-scraper", &secret))
	u.token = string(secret.Data["token"])
	return u
}

// plainManifests copies those of a source tree, with the ports of release and for nodes on loopback.
func plainManifests(t *testing.T, source string, release *chart.Release) (dir string) {
	t.Helper()
	const signerArg = `- "--namespace=rbacgate-system"`
	edits := []string{signerArg, signerArg + "\n        - --allowed-cidrs=127.0.0.0/8"}
	for port, key := range map[string]string{
		"10259": "presets.kube-scheduler", "10257": "presets.kube-controller-manager", "2381": "presets.etcd", "10249": "presets.kube-proxy", "6481": "daemonSets",
	} {
		edits = append(edits, port, strconv.Itoa(release.Ports[key]))
	}
	dir = t.TempDir()
	for _, name := range []string{"own-ca.yaml", "monitors.yaml"} {
		must.Write(t, filepath.Join(dir, "deploy", name), strings.NewReplacer(edits...).Replace(must.Read(t, source, "deploy", name)))
	}
	return dir
}

// replacePods does a rollout's part.
func (u upgrade) replacePods() {
	u.t.Helper()
	if u.helm {
		u.release.Refresh()
	} else {
		u.release.Manifests = chart.Parse(u.t, gate.Result{Stdout: must.Read(u.t, u.dir, "deploy", "own-ca.yaml")})
	}
	for _, g := range append(u.gates, u.signer) {
		g.Stop()
	}
	u.T(u.t).Kubectl("delete", "pods", "--selector=app.kubernetes.io/component=gate", "--force", inOurNamespace)
	u.release.Binary = ""
	u.startProcesses()
}

// withNoLoss runs steps, and fails the test if a scrape fails or a job is dropped meanwhile.
func (u upgrade) withNoLoss(steps func()) {
	u.t.Helper()
	start, seen := now(), len(u.prometheus.Configs())
	steps()
	u.awaitUp(targets)
	u.awaitUp(targets)
	end := now()
	window := fmt.Sprintf("up[%dms] @ %f", int(1000*(end-start)), end)
	if failed, err := u.prometheus.Query("min_over_time(" + window + ") == 0"); err != nil || len(failed) > 0 {
		u.t.Errorf("these had a failed scrape: %v (%v)", failed, err)
	}
	u.t.Logf("%v scrapes in %.0f s", u.prometheus.Await("sum(count_over_time(" + window + "))")[0].Value, end-start)
	for _, config := range u.prometheus.Configs()[seen:] {
		if tokens, certificates := credentials(u.t, config); tokens+certificates != gateJobs {
			u.t.Errorf("Prometheus was given %d jobs with a token and %d with a certificate, want %d in all", tokens, certificates, gateJobs)
		}
	}
}

// awaitCertificate waits until Prometheus has been given the certificate for every gate.
func (u upgrade) awaitCertificate() {
	u.t.Helper()
	gate.Eventually(u.t, func() error {
		if tokens, certificates := credentials(u.t, u.prometheus.Config()); tokens > 0 || certificates != gateJobs {
			return fmt.Errorf("%d jobs have a token, and %d a certificate", tokens, certificates)
		}
		return nil
	})
}

// awaitToken waits until the API server answers the last release's token with status.
func (u upgrade) awaitToken(status int) {
	u.t.Helper()
	gate.NewClient(u.t, gate.ClientOptions{CA: u.CA, Token: u.token}).Await(u.URL+"/metrics/slis", status)
}

func TestUpgradeByTheChangelogLosesNoScrape(t *testing.T) {
	t.Parallel()
	for way, first := range map[string]string{"Helm": "# With the authority own", "plain manifests": "# With a plain manifest"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			u := newUpgrade(t, way == "Helm")
			follow := func(prefix string) { chart.Follow(t, u.Cluster, u.dir, changelog, prefix, "TAG", "next") }
			u.withNoLoss(func() { follow(first) })

			u.replacePods()
			u.awaitUp(targets)

			u.withNoLoss(func() {
				follow("# Move to the certificate, with " + way)
				u.awaitCertificate()
				// A real Prometheus gets its files a minute or two later, and needs the token until then.
				u.T(t).Kubectl("get", "secret", "rbacgate-scraper", inOurNamespace)
				u.awaitUp(targets)
				follow("# Delete the old token, with " + way)
				u.awaitToken(http.StatusUnauthorized)
			})
			// `rbacgate check` and curl still have their account.
			u.T(t).Kubectl("get", "serviceaccount", "rbacgate-scraper", inOurNamespace)
		})
	}
}

func TestUpgradeInOneGoCostsScrapesUntilTheGatesAreReplaced(t *testing.T) {
	t.Parallel()
	for way, test := range map[string]struct {
		command  string
		oldToken int
	}{
		"Helm":            {"helm upgrade rbacgate deploy/chart " + inOurNamespace + " --reuse-values", http.StatusUnauthorized},
		"plain manifests": {"kubectl apply -f deploy/own-ca.yaml -f deploy/monitors.yaml", http.StatusOK},
	} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			u := newUpgrade(t, way == "Helm")
			if result := chart.Shell(t, u.Cluster, u.dir, test.command); result.ExitCode != 0 {
				t.Fatalf("%+v", result)
			}
			u.signer.Stop()
			u.release.Binary = ""
			u.signer = u.release.StartSigner()
			u.awaitCertificate()
			u.prometheus.Await(fmt.Sprintf("count(up == 0) == %d", targets-1))
			u.awaitToken(test.oldToken)

			u.replacePods()
			u.awaitUp(targets)
		})
	}
}
