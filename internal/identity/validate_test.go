package identity

import (
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/problem"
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

// asNode returns the options of a gate that requests its client certificate.
func asNode(bootstrap, dir string) *Options {
	return &Options{
		RotateClient: true, Node: "cp1.example.com", BootstrapKubeconfig: bootstrap, CertDir: dir,
		ServingSigner: names.ServingSigner, ClientSigner: names.ClientSigner, Lifetime: 30 * day,
	}
}

func accountToken(namespace string) string {
	return "header." + base64.RawURLEncoding.EncodeToString([]byte(`{"sub":"system:serviceaccount:`+namespace+`:app"}`)) + ".signature"
}

func validate(options *Options, needs Needs) string {
	var problems problem.List
	if options.Validate(needs, &problems); problems.Err() != nil {
		return problems.Err().Error()
	}
	return ""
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
		problems := validate(&Options{Kubeconfig: testkit.File(t, content)}, Needs{API: true})
		if !strings.Contains(problems, cause) || strings.Contains(problems, "SECRET") {
			t.Errorf("want %q and no secret, got:\n%s", cause, problems)
		}
	}
}
