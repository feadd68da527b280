// Package artifacts tests what users get: the archives and the image.
package artifacts

import (
	"crypto/x509"
	"debug/elf"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	root    = "../../.."
	version = "v9.8.7-test"
)

// run returns the trimmed output of a command that must succeed in dir.
func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

// The profile would compile every dependency again. test/cluster/publish builds with it.
func TestArchive(t *testing.T) {
	dist, dir := t.TempDir(), t.TempDir()
	archive := "rbacgate_" + version + "_linux_" + runtime.GOARCH + ".tar.gz"
	run(t, root, "make", "dist", "DIST="+dist, "VERSION="+version, "PGO=off", "PLATFORMS=linux/"+runtime.GOARCH)
	if checked := run(t, dist, "sha256sum", "--check", "--strict", "SHA256SUMS"); !strings.HasPrefix(checked, archive+": ") {
		t.Errorf("want %s in SHA256SUMS:\n%s", archive, checked)
	}
	if files := run(t, dir, "tar", "-xvzf", filepath.Join(dist, archive)); files != "rbacgate\nkubectl-rbacgate\nLICENSE\nREADME.md" {
		t.Errorf("the archive holds:\n%s", files)
	}
	checkStatic(t, filepath.Join(dir, "rbacgate"))
	checkRuns(t, dir)
}

func checkStatic(t *testing.T, path string) {
	t.Helper()
	file, err := elf.Open(path)
	must.Succeed(t, err)
	defer func() { _ = file.Close() }()
	if file.Section(".interp") != nil {
		t.Error("the binary needs a dynamic loader")
	}
}

// checkRuns serves a request with the unpacked binary, away from the checkout and with no environment.
func checkRuns(t *testing.T, dir string) {
	t.Helper()
	for _, command := range []string{"./rbacgate", "./kubectl-rbacgate"} {
		if got := run(t, dir, command, "--version"); !strings.Contains(got, version) {
			t.Errorf("%s --version printed %q, want %s", command, got, version)
		}
	}
	ca := pki.NewCA("release")
	certFile, keyFile := ca.Server().Files(t)
	config := pki.TempFile(t, "config.yaml", `{apiVersion: rbacgate/v1, kind: Config, listeners: [{name: app, address: "127.0.0.1:0",
  upstream: {url: "`+gate.NewUpstream(t, gate.UpstreamOptions{}).URL+`"}, routes: [{path: /open, access: public}]}]}`)
	cmd := exec.Command("./rbacgate", "--config-file="+config, "--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile)
	cmd.Dir, cmd.Env = dir, []string{}
	url := gate.StartCommand(t, cmd).URL("app")
	if got := gate.NewClient(t, gate.ClientOptions{CA: ca}).Expect(url+"/open", 200).Body; got != gate.UpstreamBody {
		t.Errorf("got %q, want the upstream's reply", got)
	}
}

// `go install MODULE@VERSION` refuses a module that has either directive.
func TestModuleCanBeInstalled(t *testing.T) {
	var module struct{ Replace, Exclude []any }
	must.Succeed(t, json.NewDecoder(strings.NewReader(run(t, root, "go", "mod", "edit", "-json"))).Decode(&module))
	if len(module.Replace)+len(module.Exclude) > 0 {
		t.Errorf("go.mod replaces %v and excludes %v", module.Replace, module.Exclude)
	}
}

func TestImage(t *testing.T) {
	// A store of its own leaves the machine's images alone, and chroot needs no engine.
	store := t.TempDir()
	t.Setenv("CONTAINERS_STORAGE_CONF", pki.TempFile(t, "storage.conf",
		"[storage]\ndriver = 'vfs'\ngraphroot = '"+store+"/graph'\nrunroot = '"+store+"/run'\n"))
	t.Setenv("BUILDAH_ISOLATION", "chroot")

	run(t, root, "make", "image", "ENGINE=buildah", "VERSION="+version, "PGO=off", "IMAGE_FLAGS=--pull-never "+makeBuilder(t))

	files := checkImage(t, "localhost/rbacgate:dev")

	// A release makes its image without the Dockerfile. Given the same binary, it must pass the same checks.
	dir := t.TempDir()
	binary, layout := filepath.Join(dir, "linux_"+runtime.GOARCH, "rbacgate"), filepath.Join(dir, "image")
	run(t, "", "install", "-D", filepath.Join(files, "usr/local/bin/rbacgate"), binary)
	run(t, root, "env", "SOURCE_DATE_EPOCH=1", tools.Build(t, "release", "github.com/rbacgate/rbacgate/release"), "image", layout, version, "commit", binary)
	checkImage(t, run(t, dir, "buildah", "pull", "--quiet", "oci:image"))

	const name = "localhost/rbacgate:no-engine"
	archive := filepath.Join(dir, "rbacgate.tar")
	run(t, root, "make", "image", "ENGINE=", "IMAGE_ARCHIVE="+archive, "IMAGE="+name, "VERSION="+version, "PGO=off")
	checkImage(t, run(t, root, "buildah", "pull", "--quiet", "docker-archive:"+archive))
	checkImports(t, archive, name)
}

// checkImports gives an archive to a containerd of the test's own.
func checkImports(t *testing.T, archive, name string) {
	t.Helper()
	dir := t.TempDir()
	socket := filepath.Join(dir, "socket")
	config := pki.TempFile(t, "config.toml", "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']\n")
	gate.StartCommand(t, exec.Command(tools.Must(t, "containerd"), "--config="+config, "--address="+socket,
		"--root="+filepath.Join(dir, "root"), "--state="+filepath.Join(dir, "state"))).WaitLog("successfully booted")
	ctr := func(args ...string) string {
		return run(t, root, append([]string{tools.Must(t, "ctr"), "--address=" + socket, "--namespace=k8s.io", "images"}, args...)...)
	}
	ctr("import", "--snapshotter=native", archive)
	if ready := ctr("check", "--snapshotter=native", "--quiet"); ready != name {
		t.Errorf("the images that are whole and unpacked are %q, want %s", ready, name)
	}
}

// checkImage returns the folder that holds the image's files.
func checkImage(t *testing.T, image string) (dir string) {
	t.Helper()
	got := run(t, "", "buildah", "inspect", "--type=image", "--format={{with .OCIv1.Config}}{{.User}} {{.Entrypoint}} {{.Cmd}} {{.Env}}{{end}}", image)
	if want := "65532:65532 [/usr/local/bin/rbacgate] [] [PATH=/usr/local/bin]"; got != want {
		t.Errorf("user, entrypoint, command and environment are %s, want %s", got, want)
	}
	container := run(t, "", "buildah", "from", "--pull-never", image)
	dir = run(t, "", "buildah", "mount", container)
	files := run(t, dir, "sh", "-c", "find . ! -type d | LC_ALL=C sort")
	if want := "./etc/ssl/certs/ca-certificates.crt\n./usr/bin/kube-rbac-proxy\n./usr/local/bin/kube-rbac-proxy\n./usr/local/bin/rbacgate\n./usr/share/doc/rbacgate/LICENSE"; files != want {
		t.Errorf("the image holds:\n%s\nwant:\n%s", files, want)
	}
	if cas := run(t, dir, "cat", "etc/ssl/certs/ca-certificates.crt"); !x509.NewCertPool().AppendCertsFromPEM([]byte(cas)) {
		t.Error("the image trusts no public CA")
	}
	for _, command := range []string{"/usr/local/bin/rbacgate", "/usr/local/bin/kube-rbac-proxy", "/usr/bin/kube-rbac-proxy"} {
		if got := run(t, "", "buildah", "run", container, command, "--version"); !strings.Contains(got, version) {
			t.Errorf("%s --version printed %q, want %s", command, got, version)
		}
	}
	return dir
}

// test/cluster/publish makes whole releases. These stop before anything is built.
func TestReleaseNamesBadSettings(t *testing.T) {
	const registry, good = "REGISTRY=127.0.0.1:5000/team", "VERSION=" + version
	for _, c := range []struct{ args, want []string }{
		{nil, []string{"REGISTRY='': give", "VERSION='': give"}},
		{[]string{registry}, []string{"VERSION='': give"}},
		{[]string{good, "REGISTRY=http://127.0.0.1:5000"}, []string{"REGISTRY='http://127.0.0.1:5000': give"}},
		{[]string{good, registry + "/"}, []string{"REGISTRY='127.0.0.1:5000/team/': give"}},
		{[]string{good, registry + "/Team"}, []string{"REGISTRY='127.0.0.1:5000/team/Team': give"}},
		{[]string{good, "REGISTRY=docker.io/team"}, []string{"REGISTRY='docker.io/team': Docker Hub"}},
		{[]string{good, "REGISTRY=registry-1.docker.io/team"}, []string{"REGISTRY='registry-1.docker.io/team': Docker Hub"}},
		{[]string{registry, "VERSION=1.2.3"}, []string{"VERSION='1.2.3': give"}},
		{[]string{registry, "VERSION=v1.02.3"}, []string{"VERSION='v1.02.3': give"}},
		{[]string{registry, "VERSION=v1.2.3+build"}, []string{"VERSION='v1.2.3+build': give"}},
		{[]string{registry, "VERSION=v1.2.3 it's"}, []string{`VERSION='v1.2.3 it'\''s': give`}},
		{[]string{registry, good, "PLATFORMS=darwin/arm64"}, []string{"PLATFORMS='darwin/arm64': the image needs"}},
	} {
		cmd := exec.Command("unshare", append([]string{"--net", "make", "release"}, c.args...)...)
		cmd.Dir, cmd.Env = root, []string{"PATH=" + os.Getenv("PATH")}
		output, err := cmd.CombinedOutput()
		for _, want := range c.want {
			if err == nil || !strings.Contains(string(output), "release: "+want) || strings.Count(string(output), "release: ") != len(c.want)+1 {
				t.Errorf("%q: want a failure with %q and no other problem, got %v:\n%s", c.args, c.want, err, output)
			}
		}
	}
}

// makeBuilder makes a builder image from this machine's files, so that no
// registry is needed, and returns the flags that use it. The toolchain and its
// caches are mounted, which saves copying the one and filling the others.
func makeBuilder(t *testing.T) (flags string) {
	t.Helper()
	run(t, root, "go", "mod", "download")
	dir := t.TempDir()
	run(t, dir, "sh", "-ec", `
		cp --parents --dereference /bin/sh /bin/ln /bin/mkdir /etc/ssl/certs/ca-certificates.crt $(ldd /bin/sh /bin/ln /bin/mkdir | grep -o '/lib[^ ]*' | sort -u) .
		mkdir tmp`)
	const builder = "localhost/builder"
	container := run(t, "", "buildah", "from", "scratch")
	run(t, dir, "buildah", "copy", container, ".", "/")
	run(t, "", "buildah", "config", "--env=PATH=/GOROOT/bin:/bin", "--env=GOMODCACHE=/GOMODCACHE", "--env=GOCACHE=/GOCACHE",
		"--env=GOPROXY=off", "--env=GOTOOLCHAIN=local", container)
	run(t, "", "buildah", "commit", "--rm", container, builder)

	flags = "--build-arg=BUILDER_IMAGE=" + builder
	for _, name := range []string{"GOROOT", "GOMODCACHE", "GOCACHE"} {
		flags += " '--volume=" + run(t, root, "go", "env", name) + ":/" + name + "'"
	}
	return flags
}
