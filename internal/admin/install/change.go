package install

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/yamledit"
)

// What the sidecar asks for. docs/performance.md has the measurements behind it.
const (
	cpuRequest    = "5m"
	memoryRequest = "24Mi"
	memoryLimit   = "128Mi"
)

const (
	sidecarName  = "rbacgate" // `rbacgate check` finds gates by it
	configVolume = "rbacgate-config"
	certsVolume  = "rbacgate-certs"
	configMount  = "/etc/rbacgate"
	certsMount   = "/var/lib/rbacgate"

	// gateID is the user and the group of the image.
	gateID = 65532

	noAnonymousFlag = "--anonymous-auth=false"
)

// change is what install does to one component's pod. Its patch is the only
// definition: kubeadm merges it at an upgrade, and addSidecar merges it now.
type change struct {
	component
	listenPort int
	settings
}

// patch is a strategic merge patch, which is safe to apply twice.
func (c change) patch() object {
	containers := []any{c.sidecar()}
	if c.isAPIServer() {
		containers = slices.Insert(containers, 0, any(c.apiServerContainer()))
	}
	volumes := []any{hostDirectory(configVolume, configDir(c.component))}
	if c.rotates() {
		volumes = append(volumes, hostDirectory(certsVolume, certsDir(c.component)))
	}
	return object{"spec": object{
		// Without this the sidecar would come first, where kubeadm looks for the version.
		"$setElementOrder/containers": []any{object{"name": c.name}, object{"name": sidecarName}},
		"containers":                  containers,
		"volumes":                     volumes,
	}}
}

func (c change) patchFile() ([]byte, error) {
	header := "# Adds the rbacgate sidecar to " + c.name + ". Written by `rbacgate install`, which replaces any edit.\n"
	if c.isAPIServer() {
		header += "# It also turns anonymous requests off, so joins by token discovery stop working.\n"
	}
	body, err := yamledit.Marshal(c.patch())
	return append([]byte(header), body...), err
}

// apiServerContainer turns anonymous requests off, and with them the kubelet's
// own way to probe. Only readiness goes through the gate: a probe that can kill
// the API server must not depend on a sidecar.
func (c change) apiServerContainer() object {
	tcpProbe := func() object {
		return object{"httpGet": nil, "tcpSocket": object{"host": "127.0.0.1", "port": c.listenPort}}
	}
	ready := object{"host": nil, "port": healthPort} // no host means the node's first address
	if len(c.nodeIPs) > 0 {
		ready["host"] = c.nodeIPs[0].String()
	}
	return object{
		"name": c.name,
		// A patch cannot add to command, only replace it. These follow it, and the last flag wins.
		"args":           []any{noAnonymousFlag},
		"livenessProbe":  tcpProbe(),
		"startupProbe":   tcpProbe(),
		"readinessProbe": object{"httpGet": ready},
	}
}

// sidecar has no probe, declares no port and refers to no API object, since
// each of those can make the kubelet hold back or reject the whole pod.
func (c change) sidecar() object {
	mounts := []any{object{"name": configVolume, "mountPath": configMount, "readOnly": true}}
	if c.rotates() {
		mounts = append(mounts, object{"name": certsVolume, "mountPath": certsMount})
	}
	args, env := c.arguments()
	container := object{
		"name":            sidecarName,
		"image":           c.image,
		"imagePullPolicy": "IfNotPresent",
		"args":            args,
		"volumeMounts":    mounts,
		"resources": object{
			"requests": object{"cpu": cpuRequest, "memory": memoryRequest},
			"limits":   object{"memory": memoryLimit},
		},
		"securityContext": object{
			"runAsNonRoot":             true,
			"runAsUser":                gateID,
			"runAsGroup":               gateID,
			"allowPrivilegeEscalation": false,
			"readOnlyRootFilesystem":   true,
			"capabilities":             object{"drop": []any{"ALL"}},
		},
	}
	if len(env) > 0 {
		container["env"] = env
	}
	return container
}

// arguments leaves the node's name and addresses to the kubelet unless they
// were given, so that by default one patch fits every node.
//
// A run with no --image writes these for the image that the node already has. So
// a flag that a released image lacks may be added only when --image is given.
func (c change) arguments() (args, env []any) {
	orFromKubelet := func(given, variable, field string) string {
		if given != "" {
			return given
		}
		env = append(env, object{"name": variable, "valueFrom": object{"fieldRef": object{"fieldPath": field}}})
		return "$(" + variable + ")"
	}
	preset := c.preset.Name
	if c.listenPort != c.preset.Port {
		preset += fmt.Sprintf(":%d", c.listenPort)
	}
	args = []any{
		"--preset=" + preset,
		// On the host's network these equal status.hostIPs, for which a kubelet before 1.32 rejects a static pod.
		"--node-ip=" + orFromKubelet(joinAddresses(c.nodeIPs), "NODE_IPS", "status.podIPs"),
		// The kubelet starts the next pod only when every container of this one has ended.
		"--shutdown-timeout=2s",
	}
	if c.isAPIServer() {
		pair := configMount + "/" + healthFile
		args = append(args, "--upstream-client-cert-file="+pair, "--upstream-client-key-file="+pair)
	} else {
		args = append(args, "--outage-grace=15m")
	}
	if c.rotates() {
		args = append(args, "--node-name="+orFromKubelet(c.nodeName, "NODE_NAME", "spec.nodeName"))
	}
	if c.rotates() && !c.own {
		args = append(args, "--rotate-certificates", "--rotate-server-certificates", "--cert-dir="+certsMount)
	}
	switch {
	case c.isAPIServer():
	case c.own:
		args = append(args, "--rotate-server-certificates", "--serving-signer-name="+names.OwnSigner, ownCertDirFlag,
			"--kubeconfig="+configMount+"/"+clientKubeconfigFile)
	case c.source == givenFiles:
		pair := configMount + "/" + servingFile
		args = append(args, "--kubeconfig="+configMount+"/"+clientKubeconfigFile, "--tls-cert-file="+pair, "--tls-private-key-file="+pair)
	case c.source == bootstrapToken:
		args = append(args, "--bootstrap-kubeconfig="+configMount+"/"+bootstrapKubeconfigFile)
	default:
		args = append(args, "--kubeconfig="+configMount+"/"+kubeconfigFile)
	}
	for _, arg := range c.extraArgs {
		args = append(args, arg)
	}
	if strings.Contains(strings.Join(c.extraArgs, " "), "$(NODE_NAME)") && !slices.ContainsFunc(env, hasName("NODE_NAME")) {
		orFromKubelet("", "NODE_NAME", "spec.nodeName")
	}
	return args, env
}

// rotates reports whether the sidecar renews a certificate through the CSR API.
func (c change) rotates() bool {
	return !c.isAPIServer() && (c.own || c.source != givenFiles)
}

// hostDirectory is DirectoryOrCreate because a missing volume of any other type
// keeps the component from starting.
func hostDirectory(name, path string) object {
	return object{"name": name, "hostPath": object{"path": path, "type": "DirectoryOrCreate"}}
}

func joinAddresses(addresses []netip.Addr) string {
	var words []string
	for _, address := range addresses {
		words = append(words, address.String())
	}
	return strings.Join(words, ",")
}
