package install

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/pki"
	"github.com/rbacgate/rbacgate/internal/problem"
)

const (
	goodImage    = "localhost/rbacgate:dev"
	brokenImage  = "localhost/broken:1" // its sidecar never opens a port
	missingImage = "localhost/missing:1"
	everything   = "--components=kube-scheduler,kube-controller-manager,etcd,kube-apiserver"
)

// fakeNode has the files that kubeadm 1.34 writes, and plays the kubelet and the
// runtime. test/cluster/kubeadm has the real ones.
type fakeNode struct {
	Host
	t       *testing.T
	ca      *tls.Certificate
	stuck   map[string][]byte // manifests that the kubelet goes on running, whatever the files say
	down    string            // a component that does not answer
	foreign []socket          // another program's, on every port
	pulled  []string
	onProbe func()
	parsed  map[string]manifest // by text, since each probe needs them all
}

func newFakeNode(t *testing.T) *fakeNode {
	t.Parallel()
	n := &fakeNode{t: t, ca: newCA(t), onProbe: func() {}, parsed: map[string]manifest{}}
	n.Host = Host{
		disk: disk{t.TempDir(), func() {}}, ports: n, images: n,
		gate: certdir.Owner{UID: os.Getuid(), GID: os.Getgid()},
	}
	for _, c := range allComponents() {
		n.put(manifestPath(c), stockManifest(t, c))
	}
	n.putPair("/etc/kubernetes/pki/ca", n.ca)
	n.put("/etc/kubernetes/scheduler.conf", n.kubeconfig("https://10.99.0.1:6443", &clientcmdapi.AuthInfo{Token: "the-scheduler's-secret"}))
	return n
}

func newCA(t *testing.T) *tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	leaf := must(certutil.NewSelfSignedCACert(certutil.Config{CommonName: "kubernetes"}, key))(t)
	return &tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf}
}

func issue(t *testing.T, ca *tls.Certificate, leaf pki.Leaf) *tls.Certificate {
	return must(pki.Issue(ca, leaf, time.Now()))(t)
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func byName(name string) component { return componentsNamed(name)[0] }

func stockManifest(t *testing.T, c component) string {
	return string(must(os.ReadFile("testdata/" + c.name + ".yaml"))(t))
}

func (n *fakeNode) put(path, content string) {
	must(0, replaceFile(n.disk.path(path), []byte(content), files.Private()))(n.t)
}

func (n *fakeNode) get(path string) string { return string(must(n.disk.read(path))(n.t)) }

func (n *fakeNode) manifest(name string) string { return n.get(manifestPath(byName(name))) }

func (n *fakeNode) live(name string) manifest { return parsed(n.t, byName(name), n.manifest(name)) }

func parsed(t *testing.T, c component, text string) manifest {
	t.Helper()
	return must(parseManifest(c, []byte(text)))(t)
}

// edit changes a manifest as a person would.
func (n *fakeNode) edit(name, old, replacement string) {
	n.t.Helper()
	n.put(manifestPath(byName(name)), replaced(n.t, n.manifest(name), old, replacement))
}

func replaced(t *testing.T, text, old, replacement string) string {
	t.Helper()
	wantText(t, text, old)
	return strings.Replace(text, old, replacement, 1)
}

func (n *fakeNode) putPair(base string, pair *tls.Certificate) {
	chain, key, err := pki.EncodeKeyPair(pair)
	must(0, err)(n.t)
	n.put(base+".crt", string(chain))
	n.put(base+".key", string(key))
}

func (n *fakeNode) kubeconfig(server string, user *clientcmdapi.AuthInfo) string {
	cluster := &rest.Config{Host: server, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(n.get("/etc/kubernetes/pki/ca.crt"))}}
	return string(must(writeKubeconfig(cluster, user))(n.t))
}

// files returns every file of the node with its content.
func (n *fakeNode) files() map[string]string {
	all := map[string]string{}
	must(0, filepath.WalkDir(n.disk.root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			path = strings.TrimPrefix(path, n.disk.root)
			all[path] = n.get(path)
		}
		return err
	}))(n.t)
	return all
}

func (n *fakeNode) wantFiles(want map[string]string) {
	n.t.Helper()
	wantSame(n.t, n.files(), want)
}

// try runs a command line such as "install --dry-run". The real one has its own tests, in cmd/rbacgate.
func (n *fakeNode) try(ctx context.Context, args ...string) (string, error) {
	o := Options{Timeout: time.Millisecond} // a wait that succeeds never looks at the clock
	list := func(value string) []string {
		return append([]string{}, strings.FieldsFunc(value, func(r rune) bool { return r == ',' })...)
	}
	command := args[0]
	for _, arg := range args[1:] {
		switch name, value, _ := strings.Cut(arg, "="); name {
		case "--check", "--patches-only":
			command = name
		case "--dry-run":
			o.DryRun = true
		case "--components":
			o.Components = list(value)
		case "--patches-dir":
			o.PatchesDir = value
		case "--image":
			o.Image = value
		case "--authority":
			o.Authority = value
		case "--node-name":
			o.NodeName = &value
		case "--signer-namespace":
			o.SignerNamespace = &value
		case "--node-ip":
			o.NodeIPs = list(value)
		case "--sidecar-arg":
			o.SidecarArgs = append(o.SidecarArgs, value)
		case "--bootstrap-kubeconfig":
			o.BootstrapKubeconfig = &value
		case "--certificates-from":
			o.CertificatesFrom = &value
		default:
			n.t.Fatalf("no option for %s", arg)
		}
	}
	var problems problem.List
	var out strings.Builder
	o.Validate(&problems)
	err := problems.Err()
	switch {
	case err != nil:
	case command == "--check":
		err = n.Check(o, &out)
	case command == "--patches-only":
		err = n.WritePatches(o, &out)
	case command == "uninstall":
		err = n.Uninstall(ctx, o, &out)
	default:
		err = n.Install(ctx, o, &out)
	}
	return out.String(), err
}

func (n *fakeNode) run(args ...string) string {
	n.t.Helper()
	return must(n.try(n.t.Context(), args...))(n.t)
}

// fail runs a command that must fail, and returns all that it said.
func (n *fakeNode) fail(args ...string) string {
	n.t.Helper()
	out, err := n.try(n.t.Context(), args...)
	if err == nil {
		n.t.Fatalf("%q succeeded:\n%s", args, out)
	}
	return out + err.Error()
}

func installArgs(more ...string) []string {
	return append([]string{"install", "--image=" + goodImage, "--node-name=cp1.example", "--node-ip=10.99.0.1,fd00::1"}, more...)
}

// running returns the pod that has a port.
func (n *fakeNode) running(port uint16) (manifest, bool) {
	for _, c := range allComponents() {
		text, _ := n.disk.read(manifestPath(c))
		if n.stuck[c.name] != nil {
			text = n.stuck[c.name]
		}
		m, seen := n.parsed[string(text)]
		if !seen {
			m, _ = parseManifest(c, text)
			n.parsed[string(text)] = m
		}
		if m.pod == nil || c.name == n.down {
			continue
		}
		if listen, _ := m.main.ListenAddress(); listen.Port() == port || c.isAPIServer() && port == healthPort {
			return m, true
		}
	}
	return manifest{}, false
}

func (n *fakeNode) hasSidecar(port uint16) bool {
	m, ok := n.running(port)
	return ok && m.sidecar() != nil
}

func (n *fakeNode) listeners(port uint16) ([]socket, error) {
	m, ok := n.running(port)
	if !ok {
		return slices.Clone(n.foreign), nil
	}
	return append([]socket{{netip.MustParseAddr("127.0.0.1"), string(must(m.pod.Marshal())(n.t))}}, n.foreign...), nil
}

func (n *fakeNode) status(_ context.Context, target string) (int, error) {
	n.onProbe()
	address := netip.MustParseAddrPort(must(url.Parse(target))(n.t).Host)
	m, ok := n.running(address.Port())
	switch {
	case !ok, !address.Addr().IsLoopback() && (m.sidecar() == nil || m.sidecar().Image == brokenImage):
		return 0, errors.New("connection refused")
	case m.isAPIServer() && address.Addr().IsLoopback() && m.main.Flags.Value("anonymous-auth") == "false":
		return http.StatusUnauthorized, nil
	}
	return http.StatusOK, nil
}

func (n *fakeNode) has(_ context.Context, image string) (bool, error) {
	return image == goodImage || image == brokenImage, nil
}

func (n *fakeNode) pull(_ context.Context, image string) error {
	if n.pulled = append(n.pulled, image); image == missingImage {
		return errors.New("not found")
	}
	return nil
}

func (n *fakeNode) leaf(path string) *x509.Certificate {
	data := []byte(n.get(path))
	return must(tls.X509KeyPair(data, data))(n.t).Leaf
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %q in:\n%s", part, text)
		}
	}
}

func wantNoText(t *testing.T, text, part string) {
	t.Helper()
	if strings.Contains(text, part) {
		t.Fatalf("%q in:\n%s", part, text)
	}
}

func wantSame[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func wantAbout(t *testing.T, got, want time.Time) {
	t.Helper()
	if got.Sub(want).Abs() > time.Hour {
		t.Errorf("got %s, want about %s", got, want)
	}
}
