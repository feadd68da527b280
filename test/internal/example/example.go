// Package example runs the examples that patch the Deployment of
// examples/sidecar, and does the kubelet's part for their containers.
package example

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

// Path returns the path of a file under examples.
func Path(t testing.TB, name string) string {
	t.Helper()
	return must.Repo(t, "examples/"+name)
}

// Install applies examples/sidecar, with a certificate for loopback from c's CA.
// The namespace's Secrets and ConfigMaps are deleted when the test ends.
func Install(t testing.TB, c *cluster.Cluster) {
	t.Helper()
	h := c.T(t)
	h.Kubectl("apply", "-f", Path(t, "sidecar/app.yaml"))
	certFile, keyFile := c.CA.Server().Files(t)
	h.Kubectl("--namespace=web", "create", "secret", "tls", "app-tls", "--cert="+certFile, "--key="+keyFile)
	t.Cleanup(func() { h.Kubectl("--namespace=web", "delete", "secrets,configmaps", "--all") })
	h.AwaitRBAC()
}

// Pod is the pod of an example.
type Pod struct {
	t            testing.TB
	c            *cluster.Cluster
	spec         corev1.PodSpec
	volumes      map[string]string // folders, by the volume's name
	replacements []string
}

// Apply applies an example's objects, and returns the pod that its patch makes.
// The Deployment stays as it is, for the next example. replacements are old and
// new texts in turn, for the addresses in the pod's arguments and ConfigMaps.
func Apply(t testing.TB, c *cluster.Cluster, name string, replacements ...string) Pod {
	t.Helper()
	c.T(t).Kubectl("apply", "-f", Path(t, name+"/objects.yaml"))
	return podOf(t, c, replacements, "patch", "--patch-file="+Path(t, name+"/sidecar.yaml"), "--dry-run=server")
}

// Base returns the pod of examples/sidecar itself.
func Base(t testing.TB, c *cluster.Cluster, replacements ...string) Pod {
	t.Helper()
	return podOf(t, c, replacements, "get")
}

// podOf returns the pod of the Deployment as a kubectl command prints it.
func podOf(t testing.TB, c *cluster.Cluster, replacements []string, command ...string) Pod {
	t.Helper()
	var deployment appsv1.Deployment
	p := Pod{t: t, c: c, volumes: map[string]string{}, replacements: slices.Concat(replacements, []string{
		"=:8443", "=127.0.0.1:0", `":8443"`, "127.0.0.1:0",
	})}
	p.check(json.Unmarshal([]byte(c.T(t).Kubectl(append(command, "--namespace=web", "deployment/app", "--output=json")...)), &deployment))
	p.spec = deployment.Spec.Template.Spec
	for _, volume := range p.spec.Volumes {
		p.volumes[volume.Name] = p.write(volume)
	}
	return p
}

func (p Pod) write(volume corev1.Volume) (dir string) {
	p.t.Helper()
	var secret corev1.Secret
	var configMap corev1.ConfigMap
	if volume.Secret != nil {
		p.check(p.c.Client.Get(p.t.Context(), "/api/v1/namespaces/web/secrets/"+volume.Secret.SecretName, &secret))
	} else {
		p.check(p.c.Client.Get(p.t.Context(), "/api/v1/namespaces/web/configmaps/"+volume.ConfigMap.Name, &configMap))
	}
	dir = p.t.TempDir()
	for name, data := range secret.Data {
		p.check(pki.WriteFile(filepath.Join(dir, name), data))
	}
	for name, text := range configMap.Data {
		p.check(pki.WriteFile(filepath.Join(dir, name), []byte(strings.NewReplacer(p.replacements...).Replace(text))))
	}
	return dir
}

// Container returns the container of that name.
func (p Pod) Container(name string) corev1.Container {
	p.t.Helper()
	i := slices.IndexFunc(p.spec.Containers, func(c corev1.Container) bool { return c.Name == name })
	if i < 0 {
		p.t.Fatalf("the pod has no container %s", name)
	}
	return p.spec.Containers[i]
}

// Args returns a container's arguments, with its mounts where they are on this
// machine, and with more replacements.
func (p Pod) Args(name string, replacements ...string) []string {
	p.t.Helper()
	container, replacements := p.Container(name), slices.Concat(replacements, p.replacements)
	for _, mount := range container.VolumeMounts {
		replacements = append(replacements, mount.MountPath+"/", p.volumes[mount.Name]+"/")
	}
	var args []string
	for _, arg := range container.Args {
		args = append(args, strings.NewReplacer(replacements...).Replace(arg))
	}
	return args
}

// StartGate starts the container rbacgate as the pod's service account, on a
// free port of loopback and with more flags.
func (p Pod) StartGate(flags ...string) *gate.Gate {
	p.t.Helper()
	h := p.c.T(p.t)
	self := h.ServiceAccount("web", p.spec.ServiceAccountName, cluster.TokenOptions{})
	args := append(p.Args("rbacgate"), flags...)
	g := gate.Start(p.t, append(args, "--kubeconfig="+h.Kubeconfig(cluster.Credential{Token: self.Token}))...)
	g.User = self.User
	return g
}

func (p Pod) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}
