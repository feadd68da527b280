package install

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
	"github.com/rbacgate/rbacgate/internal/names"
)

// What the sidecar asks for. docs/performance.md has the measurements behind it.
const (
	cpuRequest    = "5m"
	memoryRequest = "24Mi"
	memoryLimit   = "128Mi"
)

const (
	configVolume = "rbacgate-config"
	certsVolume  = "rbacgate-certs"

	// gateID is the user and the group of the image.
	gateID = 65532

	noAnonymousFlag = "--anonymous-auth=false"
)

// sidecar is what install adds to one component's pod. kubeadm gets it as a
// patch, and a manifest by withSidecar, both from the definitions here.
type sidecar struct {
	component
	listenPort int // the component's
	settings
}

// port is the one that the sidecar opens on the node's addresses.
func (s sidecar) port() uint16 {
	if s.isAPIServer() {
		return healthPort
	}
	return uint16(s.listenPort) //nolint:gosec // it was one
}

// rotates reports whether the sidecar renews a certificate through the CSR API.
func (s sidecar) rotates() bool { return !s.isAPIServer() && (s.own || s.source != givenFiles) }

// container has no probe, declares no port and refers to no API object, since
// each of those can make the kubelet hold back or reject the whole pod.
func (s sidecar) container() corev1.Container {
	c := corev1.Container{
		Name:            pod.GateName,
		Image:           s.image,
		ImagePullPolicy: corev1.PullIfNotPresent,
		Args:            append(s.arguments(), s.extraArgs...),
		VolumeMounts:    []corev1.VolumeMount{{Name: configVolume, MountPath: configMount, ReadOnly: true}},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpuRequest), corev1.ResourceMemory: resource.MustParse(memoryRequest)},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(memoryLimit)},
		},
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot:             new(true),
			RunAsUser:                new(int64(gateID)),
			RunAsGroup:               new(int64(gateID)),
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
	if s.rotates() {
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: certsVolume, MountPath: certsMount})
	}
	defineIfUsed := func(name, field string) {
		if slices.Contains(pod.Variables(c.Args), name) {
			c.Env = append(c.Env, corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: field}}})
		}
	}
	// On the host's network these equal status.hostIPs, for which a kubelet before 1.32 rejects a static pod.
	defineIfUsed("NODE_IPS", "status.podIPs")
	defineIfUsed("NODE_NAME", "spec.nodeName")
	return c
}

// arguments leaves the node's name and addresses to the kubelet unless they
// were given, so that by default one patch fits every node.
//
// A run that names no image writes these for the one that the node already has.
// So a flag that a released image lacks may be added only when an image is named.
func (s sidecar) arguments() []string {
	preset := s.preset.Name
	if s.listenPort != s.preset.Port {
		preset += fmt.Sprintf(":%d", s.listenPort)
	}
	args := []string{
		"--preset=" + preset,
		"--node-ip=" + cmp.Or(joinAddresses(s.nodeIPs), "$(NODE_IPS)"),
		// The kubelet starts the next pod only when every container of this one has ended.
		"--shutdown-timeout=2s",
	}
	if s.isAPIServer() {
		return append(args, "--upstream-client-cert-file="+configMount+healthFile, "--upstream-client-key-file="+configMount+healthFile)
	}
	args = append(args, "--outage-grace=15m")
	if !s.rotates() {
		return append(args, "--kubeconfig="+configMount+clientKubeconfigFile,
			"--tls-cert-file="+configMount+servingFile, "--tls-private-key-file="+configMount+servingFile)
	}
	args = append(args, "--node-name="+cmp.Or(s.nodeName, "$(NODE_NAME)"))
	if s.own {
		args = append(args, "--rotate-server-certificates", "--serving-signer-name="+names.OwnSigner,
			"--cert-dir="+certsMount+ownSubdir, "--kubeconfig="+configMount+clientKubeconfigFile)
		if s.signerNamespace != "" {
			args = append(args, "--signer-namespace="+s.signerNamespace)
		}
		return args
	}
	args = append(args, "--rotate-certificates", "--rotate-server-certificates", "--cert-dir="+certsMount)
	if s.source == bootstrapToken {
		return append(args, "--bootstrap-kubeconfig="+configMount+bootstrapKubeconfigFile)
	}
	return append(args, "--kubeconfig="+configMount+kubeconfigFile)
}

// sidecarOf is the inverse of container. Whatever argument install would not
// have written counts as an extra one, so that a hand edit is kept too.
func sidecarOf(c component, container *corev1.Container) sidecar {
	flags := pod.FlagsOf(container)
	// Ours come before the extra ones, which may repeat a flag.
	ours := func(name string) string { return append(flags[name], "")[0] }
	s := sidecar{c, c.preset.Port, settings{
		image:   container.Image,
		own:     uses(container, certsMount+ownSubdir),
		nodeIPs: nodeAddresses(strings.Split(ours("node-ip"), ",")...),
	}}
	if port, err := strconv.Atoi(strings.TrimPrefix(ours("preset"), c.preset.Name+":")); err == nil {
		s.listenPort = port
	}
	if name := ours("node-name"); !strings.Contains(name, "$") {
		s.nodeName = name
	}
	if s.own {
		s.signerNamespace = ours("signer-namespace")
	}
	switch {
	case uses(container, configMount+bootstrapKubeconfigFile):
		s.source = bootstrapToken
	case uses(container, configMount+servingFile):
		s.source = givenFiles
	}
	s.extraArgs = slices.Clone(container.Args)
	for _, arg := range s.arguments() {
		if i := slices.Index(s.extraArgs, arg); i >= 0 {
			s.extraArgs = slices.Delete(s.extraArgs, i, i+1)
		}
	}
	return s
}

// uses reports whether a flag of the container, which may be nil, has that path as its value.
func uses(container *corev1.Container, path string) bool {
	for _, values := range pod.FlagsOf(container) {
		if slices.Contains(values, path) {
			return true
		}
	}
	return false
}

// volumes are DirectoryOrCreate, because a missing volume of any other type keeps the component from starting.
func (s sidecar) volumes() []corev1.Volume {
	volume := func(name, path string) corev1.Volume {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: path, Type: new(corev1.HostPathDirectoryOrCreate)},
		}}
	}
	volumes := []corev1.Volume{volume(configVolume, configDir(s.component))}
	if s.rotates() {
		volumes = append(volumes, volume(certsVolume, certsDir(s.component)))
	}
	return volumes
}

// apiServerPatch turns anonymous requests off, and with them the kubelet's own way
// to probe. Only readiness goes through the gate: a probe that can kill the API
// server must not depend on a sidecar. It is untyped, since it removes fields.
func (s sidecar) apiServerPatch() object {
	tcpProbe := object{"httpGet": nil, "tcpSocket": object{"host": "127.0.0.1", "port": s.listenPort}}
	ready := object{"host": nil, "port": healthPort} // no host means the node's first address
	if len(s.nodeIPs) > 0 {
		ready["host"] = s.nodeIPs[0].String()
	}
	return object{
		"name": s.name,
		// A patch cannot add to command, only replace it. These follow it, and the last flag wins.
		"args":           []string{noAnonymousFlag},
		"livenessProbe":  tcpProbe,
		"startupProbe":   tcpProbe,
		"readinessProbe": object{"httpGet": ready},
	}
}

func joinAddresses(addresses []netip.Addr) string {
	var words []string
	for _, address := range addresses {
		words = append(words, address.String())
	}
	return strings.Join(words, ",")
}
