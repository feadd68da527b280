package identity

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/cli"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

const (
	fixtureDir = "certdir/testdata/format1"
	// Each holds a certificate and its key.
	pairA = fixtureDir + "/client.pem"
	pairB = fixtureDir + "/serving.pem"
	// This one has a server and a CA, and no credential.
	anonymousKubeconfig = fixtureDir + "/cluster.kubeconfig"
)

// TestMain hides the pod that the tests may be running in.
func TestMain(m *testing.M) {
	_ = os.Unsetenv("KUBERNETES_SERVICE_HOST")
	m.Run()
}

func parse(t *testing.T, args ...string) *Options {
	t.Helper()
	var options Options
	var problems cli.Problems
	flags := cli.NewFlags("rbacgate", "")
	options.AddFlags(flags)
	_, err := flags.Parse(args, 0, io.Discard, &problems)
	testkit.Check(t, err)
	testkit.Check(t, problems.Err())
	options.serviceAccountDir = t.TempDir()
	return &options
}

func accountToken(namespace string) string {
	return "header." + base64.RawURLEncoding.EncodeToString([]byte(`{"sub":"system:serviceaccount:`+namespace+`:app"}`)) + ".signature"
}

func validate(options *Options, needs Needs) (errors, warnings string) {
	var problems cli.Problems
	options.Validate(needs, &problems)
	if err := problems.Err(); err != nil {
		errors = err.Error()
	}
	return errors, strings.Trim(fmt.Sprint(problems.Warnings()), "[]")
}

func TestValidate(t *testing.T) {
	t.Parallel()
	const rotating = "--rotate-certificates --rotate-server-certificates --node-name=cp1.example.com --cert-dir=/missing --kubeconfig=" + anonymousKubeconfig + " "
	node := Needs{API: true, NodeIPs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}
	unverified := write(t, t.TempDir(), "kubeconfig", kubeconfig("https://127.0.0.1:1", "insecure-skip-tls-verify: true", "token: x"))
	asPod := " --kubeconfig=" + write(t, t.TempDir(), "kubeconfig", kubeconfig("https://127.0.0.1:1", "", "token: "+accountToken("shop")))
	for _, test := range []struct {
		args             string
		needs            Needs
		problem, warning string
	}{
		{"", Needs{}, "", ""},
		{"", Needs{API: true, Offline: true}, "", ""},
		{"", Needs{API: true}, "--kubeconfig: not set, and this is not a pod", ""},
		{"--kubeconfig=/missing", Needs{Offline: true}, `--kubeconfig="/missing": open /missing`, ""},
		{"--kubeconfig=" + anonymousKubeconfig, node, "", "anonymously"},
		{"--kubeconfig=" + unverified, node, "", "poses as the API server"},
		{"--cert-dir=/missing", Needs{}, "", "is not used"},
		{"--tls-cert-file=" + pairA + " --tls-private-key-file=" + pairA, Needs{}, "", ""},
		{"--tls-cert-file=" + pairA, Needs{}, "add --tls-private-key-file", ""},
		{"--tls-private-key-file=" + pairA, Needs{}, "add --tls-cert-file", ""},
		{"--tls-cert-file=" + pairA + " --tls-private-key-file=" + pairB, Needs{}, "does not match", ""},
		{"--tls-cert-file=" + pairA + " --tls-private-key-file=/missing", Needs{}, `--tls-private-key-file="/missing"`, ""},
		{"--tls-cert-file=/missing --tls-private-key-file=" + pairA, Needs{}, `--tls-cert-file="/missing"`, ""},
		{"--bootstrap-kubeconfig=/missing --kubeconfig=" + anonymousKubeconfig, node, "add --rotate-certificates", "does not exist"},
		{"--service-name=web", Needs{Offline: true}, "", ""},
		{"--service-name=web", Needs{}, "this is not a pod", ""},
		{"--service-name=web" + asPod, Needs{API: true}, "", ""},
		{"--service-name=web --rotate-server-certificates --serving-signer-name=rbacgate.internal/serving" + asPod, node, "", ""},
		{"--service-name=web --kubeconfig=" + anonymousKubeconfig, node, "needs a pod's token", ""},
		{"--service-name=web.shop.svc" + asPod, node, "give the name alone", ""},
		{"--service-name=$(NAME)" + asPod, node, "not a Service's name", ""},
		{"--service-name=web --serving-sans=a.example" + asPod, node, "conflicts with --serving-sans", ""},
		{"--service-name=web --tls-cert-file=" + pairA + asPod, node, "conflicts with --tls-cert-file", ""},
		{"--service-name=web --rotate-certificates" + asPod, node, "conflicts with --rotate-certificates", ""},
		{"--service-name=web --rotate-server-certificates=false" + asPod, node, "conflicts with --rotate-server-certificates=false", ""},
		{"--service-name=web --serving-signer-name=kubernetes.io/kubelet-serving" + asPod, node, "conflicts with --serving-signer-name", ""},
		{rotating + "--client-signer-name=rbacgate.internal/serving", node, "only serving certificates", ""},
		{"--internal-ips-only --node-name=cp1" + asPod, node, "", ""},
		{"--internal-ips-only --node-name=cp1" + asPod, Needs{}, "has no address to choose from", ""},
		{"--internal-ips-only --node-name=../secrets" + asPod, node, "needs a Node's name", ""},
		{rotating + "--internal-ips-only --bootstrap-kubeconfig=/missing", node, "conflicts with --bootstrap-kubeconfig", "does not exist"},
		{rotating, node, "", ""},
		{rotating, Needs{}, "add --node-ip or --serving-sans", ""},
		{rotating + "--serving-sans=Metrics.example.com,fd00::5", Needs{}, "", ""},
		{rotating + "--serving-sans=*.example.com", node, `--serving-sans="*.example.com"`, ""},
		{rotating + "--serving-sans=10.0.0.256", node, `--serving-sans="10.0.0.256"`, ""},
		{rotating + "--serving-sans=10.0.0.1:443", node, `--serving-sans="10.0.0.1:443"`, ""},
		{rotating + "--serving-sans=0.0.0.0", node, `--serving-sans="0.0.0.0"`, ""},
		{rotating + "--tls-cert-file=" + pairA, node, "conflicts", ""},
		{rotating + "--node-name=", node, "--node-name: is needed", ""},
		{rotating + "--node-name=$(NODE)", node, "not a Node's name", ""},
		{rotating + "--certificate-lifetime=10m", node, "", ""},
		{rotating + "--certificate-lifetime=9m59s", node, "--certificate-lifetime", ""},
		{rotating + "--certificate-lifetime=600000h", node, "--certificate-lifetime", ""},
		{rotating + "--serving-signer-name=clusterissuers.cert-manager.io/metrics", node, "", ""},
		{rotating + "--serving-signer-name=metrics", node, "not a signer's name", ""},
		{rotating + "--client-signer-name=kubernetes.io/kube-apiserver-client-kubelet", node, "cannot issue", ""},
		{rotating + "--cert-dir=", node, "has no credential with which", "every restart"},
		{rotating + "--bootstrap-kubeconfig=/missing", node, "", "does not exist"},
		{rotating + "--bootstrap-kubeconfig=/missing --kubeconfig=", node, "nothing else says where the API server is", ""},
		{rotating + "--bootstrap-kubeconfig=/missing --kubeconfig= --cert-dir=" + fixtureDir, node, "", "does not exist"},
		{rotating + "--bootstrap-kubeconfig=" + anonymousKubeconfig, node, "it has no credential", ""},
	} {
		problems, warnings := validate(parse(t, strings.Fields(test.args)...), test.needs)
		for _, result := range [][2]string{{problems, test.problem}, {warnings, test.warning}} {
			if got, want := result[0], result[1]; !strings.Contains(got, want) || want == "" && got != "" {
				t.Errorf("%s:\ngot  %q\nwant %q", test.args, got, want)
			}
		}
	}
}

func TestBadKubeconfigNamesTheCauseAndNoSecret(t *testing.T) {
	t.Parallel()
	const server = "https://127.0.0.1:1"
	good := kubeconfig(server, "", "token: SECRET")
	for cause, content := range map[string]string{
		`current-context "" names no context`: "# nothing yet\n",
		`cluster "c" has no server`:           kubeconfig("", "", "token: SECRET"),
		"yaml: line ":                         good + "\tSECRET",
		"cannot start any token":              "```yaml\n" + good,
		`duplicate name "u"`:                  good + "- {name: u, user: {token: SECRET}}\n",
		"json: cannot unmarshal array":        kubeconfig(server, "", "token: [SECRET]"),
		"illegal base64":                      kubeconfig(server, "", "client-key-data: SECRET!"),
		"no kind":                             strings.Replace(good, "kind: Config", "kind: Secret", 1),
		"not a valid kubeconfig":              kubeconfig(server, "", "[SECRET]: x"),
		"certificate authority":               kubeconfig(server, "certificate-authority-data: anVuaw==", "token: SECRET"),
		"client certificate":                  kubeconfig(server, "", "client-key-data: anVuaw=="),
		"not one line":                        kubeconfig(server, "", `token: "SECRET\nX-Other: 1"`),
		"no such file":                        kubeconfig(server, "", "tokenFile: missing"),
		"and embedded data":                   kubeconfig(server, "certificate-authority: ca.crt, certificate-authority-data: anVuaw==", ""),
	} {
		problems, _ := validate(parse(t, "--kubeconfig="+write(t, t.TempDir(), "kubeconfig", content)), Needs{API: true})
		if !strings.Contains(problems, cause) || strings.Contains(problems, "SECRET") {
			t.Errorf("want %q and no secret, got:\n%s", cause, problems)
		}
	}
}
