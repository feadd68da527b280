package gate_test

import (
	"bytes"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

func dependencies(t *testing.T, pkg string) []string {
	t.Helper()
	output, err := exec.Command("go", "-C", "../..", "list", "-deps", pkg).Output()
	must.Succeed(t, err)
	return strings.Fields(string(output))
}

func TestHeavyPackagesStayOut(t *testing.T) {
	t.Parallel()
	linked := dependencies(t, "./cmd/rbacgate")
	if !slices.Contains(linked, "k8s.io/client-go/rest") {
		t.Fatalf("this is not the gate's list of packages: %v", linked)
	}
	for _, banned := range []string{
		// Each of these links every API group, CEL or gRPC.
		"k8s.io/client-go/kubernetes/...",
		"k8s.io/client-go/informers/...",
		"k8s.io/client-go/util/certificate/...",
		"k8s.io/client-go/tools/leaderelection/...",
		"k8s.io/apiserver/pkg/authentication/authenticatorfactory",
		"k8s.io/apiserver/pkg/server/...",
		"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc",
		"github.com/google/cel-go/...",
		"google.golang.org/grpc/...",
		// These are large, or stop the linker from dropping unused methods.
		"html/template",
		"net/http/pprof",
	} {
		top, tree := strings.CutSuffix(banned, "/...")
		matches := func(name string) bool { return name == top || tree && strings.HasPrefix(name, top+"/") }
		if i := slices.IndexFunc(linked, matches); i >= 0 {
			t.Errorf("%s is linked; `go mod why %[1]s` shows a way to it", linked[i])
		}
	}
	groups := []string{"apps", "authentication", "authorization", "certificates", "core", "discovery"}
	for _, name := range linked {
		if group, isAPI := strings.CutPrefix(name, "k8s.io/api/"); isAPI && !slices.Contains(groups, strings.TrimSuffix(group, "/v1")) {
			t.Errorf("%s is linked, and each API group adds to the binary on every node", name)
		}
	}
}

func TestLibraryLinksNoOIDCAuditLogListenerOrCommandLine(t *testing.T) {
	t.Parallel()
	for _, name := range dependencies(t, "./proxy") {
		for _, banned := range []string{"oidc", "go-jose", "/audit", "/internal/server", "spf13"} {
			if strings.Contains(name, banned) {
				t.Errorf("proxy links %s", name)
			}
		}
	}
}

// cobra imports text/template. Only a call of its executor makes the linker keep every method.
func TestTemplateExecutorStaysOut(t *testing.T) {
	t.Parallel()
	binary, err := os.ReadFile(gate.Binary(t))
	must.Succeed(t, err)
	if !bytes.Contains(binary, []byte("text/template/parse.(*Tree).Parse")) {
		t.Fatal("the binary does not name its functions")
	}
	if bytes.Contains(binary, []byte("text/template.(*state).walk")) {
		t.Error("it is linked; give cobra a function in place of a template")
	}
}

func TestBinarySize(t *testing.T) {
	t.Parallel()
	info, err := os.Stat(gate.Binary(t))
	must.Succeed(t, err)
	t.Logf("%.1f MB", float64(info.Size())/1e6)
	if info.Size() > 24e6 {
		t.Errorf("the stripped binary has %d bytes, over its limit of 24 MB", info.Size())
	}
}

func TestResidentMemoryAfter20Scrapes(t *testing.T) {
	t.Parallel()
	g, _ := servePresets(t, []string{"/metrics"}, preset("kube-scheduler", shared.Ports.Scheduler))
	url := g.URL("kube-scheduler") + "/metrics"
	prometheus := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: shared.T(t).Caller("/metrics").Token, HTTP2: true})
	for range 20 {
		prometheus.Expect(url, 200, "Accept-Encoding", "gzip")
	}
	resident := prometheus.Metrics(url+"/rbacgate").Sum("process_resident_memory_bytes") / (1 << 20)
	t.Logf("%.1f MiB", resident)
	limit := 24.0 // 0.55 times kube-rbac-proxy's
	if gate.FIPS() {
		limit += 32 // the buffer of Go's FIPS 140 entropy source
	}
	if resident == 0 || resident > limit {
		t.Errorf("%.1f MiB are resident, want at most %.0f", resident, limit)
	}
}
