package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/problem"
)

const (
	// containerdHostsDir holds the mirrors that the kubelet's pulls use, and ctr's only if told.
	containerdHostsDir = "/etc/containerd/certs.d"
	// pullRecordsDir is where a kubelet that verifies pull credentials, as 1.35 does, records them.
	pullRecordsDir = "/var/lib/kubelet/image_manager/pulled"
)

// images is the node's container runtime.
type images interface {
	has(ctx context.Context, image string) (bool, error)
	pull(ctx context.Context, image string) error
}

// runtimeCommands reaches the runtime through crictl, or else containerd's ctr.
// Speaking CRI ourselves would put gRPC into every sidecar.
type runtimeCommands struct{}

func hasProgram(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}

func (runtimeCommands) has(ctx context.Context, image string) (bool, error) {
	switch {
	case hasProgram("crictl"):
		// inspecti fails alike for a missing image and a missing runtime.
		if _, err := output(ctx, "crictl", "version"); err != nil {
			return false, err
		}
		_, err := output(ctx, "crictl", "inspecti", image)
		return err == nil, nil
	case hasProgram("ctr"):
		list, err := output(ctx, "ctr", "--namespace=k8s.io", "images", "list", "--quiet")
		return slices.Contains(strings.Fields(list), fullImageName(image)), err
	}
	return false, errors.New("neither crictl nor ctr is on PATH")
}

func (runtimeCommands) pull(ctx context.Context, image string) (err error) {
	if hasProgram("crictl") {
		_, err = output(ctx, "crictl", "pull", image)
	} else {
		_, err = output(ctx, "ctr", "--namespace=k8s.io", "images", "pull", "--hosts-dir="+containerdHostsDir, fullImageName(image))
	}
	return err
}

// checkImage pulls an image that the node lacks, since a pod with a missing one stays Pending.
func (r *run) checkImage(ctx context.Context, image string, problems *problem.List) {
	ctx, cancel := context.WithTimeout(ctx, max(r.options.Timeout, lookupTimeout))
	defer cancel()
	present, err := r.images.has(ctx, image)
	switch {
	case err != nil:
		problems.Add("--image", image, "cannot ask the container runtime for it: "+err.Error(), "make \"crictl images\" work on this node")
	case present && r.pulledWithSecret(image):
		r.say("Warning: the kubelet has pulled an image of this name with a pod's pull secret. A static pod cannot have one, so the kubelet may refuse it %s.\n"+
			"If it does, give the kubelet a credential for that registry, as docs/static-pods.md describes.", image)
	case present:
	case r.options.DryRun:
		r.say("%s is not on this node, and would be pulled.", image)
	default:
		r.say("Pulling %s", image)
		if err := r.images.pull(ctx, image); err != nil {
			problems.Add("--image", image, "not on this node, and it cannot be pulled: "+err.Error(),
				"correct the name, or load the image: ctr --namespace=k8s.io images import FILE")
		}
	}
}

// pulledWithSecret reports whether the kubelet keeps some version of an image to the
// pods that have its pull secret. A record names no tag, so this may be another version.
func (r *run) pulledWithSecret(image string) bool {
	name, _, _ := strings.Cut(image, "@")
	name = fullImageName(name)
	repository := fullImageName(name[:strings.LastIndexByte(name, ':')])
	entries, _ := os.ReadDir(r.disk.path(pullRecordsDir))
	for _, entry := range entries {
		var record struct {
			CredentialMapping map[string]struct{ NodePodsAccessible bool }
		}
		data, _ := r.disk.read(pullRecordsDir + "/" + entry.Name())
		_ = json.Unmarshal(data, &record) // one that cannot be read warns of nothing
		for pulled, credentials := range record.CredentialMapping {
			if fullImageName(pulled) == repository && !credentials.NodePodsAccessible {
				return true
			}
		}
	}
	return false
}

// output runs a program. Its error holds the last line of complaint.
func output(ctx context.Context, program string, args ...string) (string, error) {
	stdout, err := exec.CommandContext(ctx, program, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		lines := strings.Split(strings.TrimSpace(string(exit.Stderr)), "\n")
		err = fmt.Errorf("%s: %w: %s", program, err, lines[len(lines)-1])
	}
	return string(stdout), err
}

// fullImageName is the name under which containerd keeps an image that a pod
// names, since ctr fills in neither a registry nor a tag.
func fullImageName(image string) string {
	name, digest, hasDigest := strings.Cut(image, "@")
	tag := "latest"
	if i := strings.LastIndexByte(name, ':'); i > strings.LastIndexByte(name, '/') {
		name, tag = name[:i], name[i+1:]
	}
	registry, path, hasSlash := strings.Cut(name, "/")
	if !hasSlash || registry != "localhost" && !strings.ContainsAny(registry, ".:") {
		registry, path = "docker.io", name
	}
	if registry == "docker.io" && !strings.Contains(path, "/") {
		path = "library/" + path
	}
	if hasDigest {
		return registry + "/" + path + "@" + digest
	}
	return registry + "/" + path + ":" + tag
}
