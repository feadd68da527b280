// Package upgrade_test upgrades a node that the last release installed. The two
// releases and the API server are real. The test plays the kubelet and the
// scheduler, so it takes seconds; test/cluster/lifecycle has the real ones.
package upgrade_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	nodeIP       = "10.99.0.1"
	manifestPath = "/etc/kubernetes/manifests/kube-scheduler.yaml"

	stockManifest = `apiVersion: v1
kind: Pod
metadata:
  labels:
    tier: control-plane
  name: kube-scheduler
  namespace: kube-system
spec:
  containers:
  - command:
    - kube-scheduler
    - --bind-address=127.0.0.1 # a comment
    image: registry.k8s.io/kube-scheduler:v1.34.3
    name: kube-scheduler
  hostNetwork: true
`

	// setUp gives the test an address, an empty /etc/kubernetes and a runtime that has every image.
	setUp = `mount --make-rprivate /
mount -t tmpfs tmpfs /var/lib
mkdir -p /var/lib/upper /var/lib/work /var/lib/bin
mount -t overlay -o lowerdir=/etc,upperdir=/var/lib/upper,workdir=/var/lib/work overlay /etc
mkdir -p /etc/kubernetes
mount -t tmpfs tmpfs /etc/kubernetes
printf '#!/bin/sh\n' >/var/lib/bin/crictl
chmod +x /var/lib/bin/crictl
"$0" link set lo up
"$0" address add ` + nodeIP + ` dev lo
PATH=/var/lib/bin:$PATH exec "$@"`
)

// onANode runs the test again in mount and network namespaces of its own, and reports whether this is that run.
func onANode(t *testing.T, programs ...string) bool {
	const marker = "RBACGATE_TEST_ON_A_NODE"
	if os.Getenv(marker) != "" {
		return true
	}
	if os.Geteuid() != 0 {
		t.Fatal("a node needs root; see docs/development.md")
	}
	for _, name := range programs { // the node has no way out
		tools.Must(t, name)
	}
	cmd := exec.Command("sh", "-ec", setUp, tools.Must(t, "ip"), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET}
	p, err := proc.Start(cmd)
	must.Succeed(t, err)
	if p.ExitCode() != 0 {
		t.Fail()
	}
	t.Log(p.Logs())
	return false
}

// newNode starts a control plane, and gives the node kubeadm's files for it.
func newNode(t *testing.T, released, current string) *cluster.Cluster {
	c := cluster.New(t, cluster.Options{})
	must.Write(t, "/etc/kubernetes/pki/ca.crt", must.Read(t, c.CAFile))
	must.Write(t, "/etc/kubernetes/pki/ca.key", must.Read(t, c.CAKeyFile))
	must.Write(t, "/etc/kubernetes/admin.conf", must.Read(t, c.Kubeconfig))
	must.Write(t, "/etc/kubernetes/scheduler.conf", string(c.KubeconfigFor(cluster.Credential{})))
	must.Write(t, manifestPath, stockManifest)
	playKubelet(t, map[string]string{"rbacgate:released": released, "rbacgate:current": current})
	return c
}

func run(t *testing.T, binary string, args ...string) {
	t.Helper()
	output, err := exec.Command(binary, append(args, "--timeout=1m")...).CombinedOutput()
	t.Logf("%q:\n%s", args, output)
	must.Succeed(t, err)
}

var errRefused = errors.New("the gate had decided")

// scrape returns an error unless the scheduler's sidecar answers with that status.
func scrape(ctx context.Context, config *tls.Config, token string, want int) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+nodeIP+":10259/metrics", nil)
	if err != nil {
		return err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Transport{DisableKeepAlives: true, TLSClientConfig: config}).RoundTrip(request)
	if err != nil {
		return err
	}
	if response.StatusCode != want {
		err = fmt.Errorf("a scrape got %d, not %d", response.StatusCode, want)
		if response.StatusCode < http.StatusInternalServerError {
			err = errors.Join(err, errRefused)
		}
	}
	return errors.Join(err, response.Body.Close())
}

// playKubelet starts the pod anew each time its manifest changes. images has each image's binary.
func playKubelet(t *testing.T, images map[string]string) {
	var kubelet sync.WaitGroup
	t.Cleanup(kubelet.Wait)
	kubelet.Go(func() {
		for t.Context().Err() == nil {
			if err := runPod(t.Context(), images); err != nil {
				t.Error(err)
				return
			}
		}
	})
}

// runPod returns when the manifest has changed.
func runPod(ctx context.Context, images map[string]string) error {
	manifest, err := os.ReadFile(manifestPath)
	var pod corev1.Pod
	if err := errors.Join(err, yaml.UnmarshalStrict(manifest, &pod)); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:10259")
	if err != nil {
		return err
	}
	scheduler := &httptest.Server{Listener: listener, Config: &http.Server{
		Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), ReadHeaderTimeout: time.Minute,
	}}
	scheduler.StartTLS()
	defer scheduler.Close()
	for _, container := range pod.Spec.Containers[1:] {
		sidecar, err := proc.Start(exec.Command(images[container.Image], onHost(pod, container)...))
		if err != nil {
			return err
		}
		defer sidecar.Kill()
	}
	for now := manifest; ctx.Err() == nil && bytes.Equal(now, manifest); now, _ = os.ReadFile(manifestPath) {
		time.Sleep(50 * time.Millisecond)
	}
	return nil
}

// onHost returns a container's arguments with the paths of its volumes in place of their mounts.
func onHost(pod corev1.Pod, container corev1.Container) []string {
	var paths, args []string
	for _, mount := range container.VolumeMounts {
		for _, volume := range pod.Spec.Volumes {
			if volume.Name == mount.Name {
				paths = append(paths, mount.MountPath, volume.HostPath.Path)
			}
		}
	}
	for _, arg := range container.Args {
		args = append(args, strings.NewReplacer(paths...).Replace(arg))
	}
	return args
}
