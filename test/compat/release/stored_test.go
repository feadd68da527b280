package release

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// brokenConfig gives stored to the release and seen to this checkout, and compares their routes.
func brokenConfig(t *testing.T, stored, seen string, flags ...string) []string {
	t.Helper()
	dir, cert := t.TempDir(), pki.NewCA("upstream").Client("gate")
	must.Write(t, filepath.Join(dir, "pair.pem"), string(cert.CertPEM)+string(cert.KeyPEM))
	validate := func(binary, text string) gate.Result {
		must.Write(t, filepath.Join(dir, "config"), text)
		return run(t, binary, append([]string{"validate", "--config-file=" + filepath.Join(dir, "config")}, flags...)...)
	}
	want, got := validate(tools.ReleaseBinary(t), stored), validate(gate.Binary(t), seen)
	if want.ExitCode != 0 {
		t.Fatalf("the release refuses the file: %s", want.Stderr)
	}
	if undoDeliberate(got.Stdout) != want.Stdout {
		return []string{fmt.Sprintf("the routes were:\n%s\nand are:\n%s%s", want.Stdout, got.Stdout, got.Stderr)}
	}
	return nil
}

func TestConfigFiles(t *testing.T) {
	t.Parallel()
	listener := []string{"--secure-listen-address=:8443", "--upstream=http://127.0.0.1:8080", "--allow-paths=/metrics,/api/*", "--ignore-paths=/open"}
	for _, test := range []struct {
		file, key string
		flags     []string
	}{
		{"rbacgate-v1.yaml", "subresource: debug,", nil},
		{"kube-rbac-proxy-resource.yaml", "subResource: log", listener},
		{"kube-rbac-proxy-paths.json", `"verb": "get",`, listener},
	} {
		t.Run(test.file, func(t *testing.T) {
			t.Parallel()
			text := must.Read(t, "testdata", test.file)
			expectKept(t, brokenConfig(t, text, text, test.flags...))
			// As a reader would see it that had lost a key.
			expectNoticed(t, brokenConfig(t, text, strings.Replace(text, test.key, "", 1), test.flags...), "the routes were")
		})
	}
}
