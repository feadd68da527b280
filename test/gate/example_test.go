package gate_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

func TestCurlExample(t *testing.T) {
	t.Parallel()
	const example = "../../examples/curl/"
	shared.T(t).Kubectl("apply", "-f", example+"rbac.yaml")
	must.Succeed(t, shared.AwaitAllowed(cluster.User("system:serviceaccount:default:metrics-client"), "/metrics"))
	// As the signer would publish the CA of this gate's certificate.
	shared.T(t).Kubectl("create", "namespace", "rbacgate-system")
	shared.T(t).Kubectl("create", "configmap", "rbacgate-ca", "--namespace=rbacgate-system", "--from-file=ca.crt="+shared.CAFile)
	scrape := func(url string) gate.Result {
		cmd := exec.Command(example+"scrape.sh", url)
		cmd.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + shared.Kubeconfig, "PATH=" + filepath.Dir(tools.Must(t, "kubectl")) + ":" + os.Getenv("PATH")}
		return gate.RunCommand(t, cmd)
	}

	g, _ := servePresets(t, []string{"/metrics"}, preset("kube-scheduler", shared.Ports.Scheduler))
	if got := scrape(g.URL("kube-scheduler") + "/metrics"); got.ExitCode != 0 || len(gate.ParseMetrics(t, got.Stdout).Select("scheduler_pending_pods")) == 0 {
		t.Errorf("no scheduler metrics: exit code %d: %s", got.ExitCode, got.Stderr)
	}
	if got := scrape(g.URL("kube-scheduler") + "/metrics/slis"); got.ExitCode == 0 {
		t.Error("a refusal gave exit code 0")
	} else {
		expect.Contains(t, got.Stdout, `cannot get path "/metrics/slis"`)
	}

	certFile, keyFile := pki.NewCA("other").Server().Files(t)
	const curlCannotVerify = 60
	if got := scrape(serve(t, "--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile).url + "/metrics"); got.ExitCode != curlCannotVerify {
		t.Errorf("a gate with a foreign certificate gave %+v", got)
	}
}
