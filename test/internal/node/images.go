package node

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	// GateImage is what `make image` makes, of this checkout's binary.
	GateImage = "localhost/rbacgate:dev"
	// EtcdImage also serves as an application with /metrics and /readyz.
	EtcdImage = repository + "/etcd:" + etcdTag

	imageFile  = "/run/image.tar"
	repository = "localhost/k8s"
	pauseImage = repository + "/pause:3.10.1"
	etcdTag    = tools.EtcdVersion + "-0"
)

func (n *Node) loadImages() {
	n.t.Helper()
	pause := filepath.Join(n.t.TempDir(), "pause")
	build := exec.Command("go", "build", "-o", pause, "github.com/rbacgate/rbacgate/test/internal/node/pause")
	if output, err := build.CombinedOutput(); err != nil {
		n.t.Fatalf("%s: %v\n%s", build, err, output)
	}
	n.load(pauseImage, "pause", pause, "")
	n.loadGate(GateImage, gate.Binary(n.t))
	n.load(EtcdImage, "etcd", tools.Must(n.t, "etcd"), "")
	n.LoadControlPlane(n.version)
}

// LoadControlPlane gives the node the images of a version of Kubernetes.
func (n *Node) LoadControlPlane(version string) {
	n.t.Helper()
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		n.load(repository+"/"+name+":v"+version, name, tools.Must(n.t, name+"@"+version), "")
	}
}

// load gives the node an image whose entrypoint is file, as /usr/local/bin/command.
func (n *Node) load(image, command, file, user string) {
	n.t.Helper()
	entrypoint := "/usr/local/bin/" + command
	files := map[string][]byte{entrypoint: n.readHostFile(file)}
	if loader := n.loaderOf(file); loader != "" {
		files[loader] = n.readHostFile(loader)
	}
	layer := n.archive(files)
	config := fmt.Sprintf(`{"os": "linux", "architecture": %q, "config": {"User": %q, "Entrypoint": [%q], "Env": ["PATH=/usr/local/bin"]},
		"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, user, entrypoint, sha256.Sum256(layer))
	manifest := fmt.Sprintf(`[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, image)

	n.check(os.WriteFile(n.Path(imageFile), n.archive(map[string][]byte{
		"manifest.json": []byte(manifest), "config.json": []byte(config), "layer.tar": layer,
	}), 0o600))
	n.importImage()
}

// loadGate gives the node an image of an rbacgate binary, packed by the code behind `make image`.
func (n *Node) loadGate(image, binary string) {
	n.t.Helper()
	root, err := tools.Root()
	n.check(err)
	tool := tools.Build(n.t, "release", "github.com/rbacgate/rbacgate/release")
	pack := exec.Command(tool, "image-archive", n.Path(imageFile), image, runtime.GOARCH, binary)
	pack.Dir, pack.Env = root, []string{"SOURCE_DATE_EPOCH=1"}
	if output, err := pack.CombinedOutput(); err != nil {
		n.t.Fatalf("%s: %v\n%s", pack, err, output)
	}
	n.importImage()
}

func (n *Node) importImage() {
	n.t.Helper()
	n.Run("ctr", "--namespace=k8s.io", "images", "import", imageFile)
	n.check(os.Remove(n.Path(imageFile)))
}

// loaderOf returns the dynamic loader that a program names, or "". Servers
// built as position-independent executables need it, though no library.
func (n *Node) loaderOf(file string) string {
	program, err := elf.Open(file)
	n.check(err)
	defer func() { _ = program.Close() }()
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			path, err := io.ReadAll(segment.Open())
			n.check(err)
			return strings.TrimRight(string(path), "\x00")
		}
	}
	return ""
}

func (n *Node) archive(files map[string][]byte) []byte {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for name, content := range files {
		n.check(writer.WriteHeader(&tar.Header{Name: strings.TrimPrefix(name, "/"), Mode: 0o755, Size: int64(len(content))}))
		_, err := writer.Write(content)
		n.check(err)
	}
	n.check(writer.Close())
	return out.Bytes()
}

func (n *Node) readHostFile(path string) []byte {
	data, err := os.ReadFile(path)
	n.check(err)
	return data
}

// LoadRelease gives the node an image of the last release, and returns its name.
func (n *Node) LoadRelease() (image string) {
	n.t.Helper()
	image = "localhost/rbacgate:" + tools.ReleaseCommit
	n.loadGate(image, tools.ReleaseBinary(n.t))
	return image
}

// BreakGateImage makes GateImage a program that exits at once, for each
// container that starts until repair is called.
func (n *Node) BreakGateImage() (repair func()) {
	n.t.Helper()
	n.load(GateImage, "broken", tools.Must(n.t, "etcd"), "65532:65532") // it knows none of the gate's flags
	return func() { n.loadGate(GateImage, gate.Binary(n.t)) }
}
