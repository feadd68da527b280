package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/problem"
)

// step is the installation of one sidecar, checked and ready to run.
type step struct {
	sidecar
	before      manifest       // the one that was checked,
	after       manifest       // what it becomes,
	plain       manifest       // and what it is without a sidecar
	listen      netip.AddrPort // where the component listens
	node        node
	credentials credentials
}

func (s step) restarts() bool { return !s.before.samePod(s.after) }

// plan checks everything, reports all that is wrong together, and writes nothing.
func (r *run) plan(ctx context.Context, sidecars []sidecar) ([]step, error) {
	var problems problem.List
	steps := r.planSteps(ctx, sidecars, &problems)
	if err := problems.Err(); err != nil {
		return nil, err
	}
	// These come last, since one downloads and the other waits.
	checked := map[string]bool{}
	for _, s := range steps {
		if !checked[s.image] && (r.options.Image != "" || s.restarts()) {
			checked[s.image] = true
			r.checkImage(ctx, s.image, &problems)
		}
	}
	for _, s := range steps {
		if problems.Err() == nil {
			r.checkIsRunning(ctx, s, &problems)
		}
	}
	if ctx.Err() != nil {
		return nil, errors.New("interrupted before any change")
	}
	return steps, problems.Err()
}

func (r *run) planSteps(ctx context.Context, sidecars []sidecar, problems *problem.List) (steps []step) {
	var errNode, errCredentials error // each is reported once, since the cause is the same for all components
	for _, wanted := range sidecars {
		s := step{sidecar: wanted}
		if errNode == nil {
			if s.node, errNode = r.findNode(ctx, s.settings); errNode != nil {
				problems.Add("this node's name and addresses", "", errNode.Error(), "try again when the API server is up, or give --node-name and --node-ip")
			}
		}
		if s.node.hasExternalHostIP { // the kubelet's list would have the sidecar listen there
			s.nodeIPs = s.node.ips
		}
		if fix, err := r.planManifest(&s); err != nil {
			problems.Add(manifestPath(s.component), "", err.Error(), fix)
			continue
		}
		r.checkPortIsFree(s, problems)
		if errNode == nil && errCredentials == nil {
			if s.credentials, errCredentials = r.makeCredentials(s.sidecar, s.node); errCredentials != nil {
				problems.Add("first certificates", "", errCredentials.Error(), s.credentialsFix())
			}
		}
		steps = append(steps, s)
	}
	return steps
}

// planManifest fills in the step's manifests, or says why the component cannot have a sidecar.
func (r *run) planManifest(s *step) (fix string, err error) {
	const repair = "repair the file, or leave this component out of --components"
	if s.before, err = r.readManifest(s.component); errors.Is(err, fs.ErrNotExist) {
		return "it does not run as a static pod of kubeadm here; leave it out of --components", err
	} else if err != nil {
		return repair, err
	}
	if s.listen, fix, err = s.before.main.Front(); err != nil {
		return fix, err
	}
	s.listenPort = int(s.listen.Port())
	if !s.before.pod.Spec.HostNetwork {
		return repair, errors.New("the pod is not on the host's network")
	}
	if twin := r.findTwin(s.component); twin != "" {
		return "move that file out of " + manifestsDir, fmt.Errorf("%s defines the same pod, and the kubelet may run either", twin)
	}
	if s.isAPIServer() {
		if fix, err := r.checkAPIServer(s.before); err != nil {
			return fix, err
		}
	}
	if s.plain, err = r.plainManifest(s.before); err != nil {
		return repair, err
	}
	if r.options.Image == "" && s.isIn(s.before) {
		s.after = s.before // as another release wrote it, or a person edited it
		return "", nil
	}
	if s.after, err = s.before.withSidecar(s.sidecar); err == nil {
		_, err = s.after.stripped(s.plain.main.Container) // never go where uninstall cannot follow
	}
	return repair, err
}

// isIn reports whether the manifest's sidecar already has these settings.
func (s sidecar) isIn(m manifest) bool {
	return m.sidecar() != nil && equality.Semantic.DeepEqual(s.container(), sidecarOf(s.component, m.sidecar()).container())
}

// findTwin returns a second manifest of the component, as editors and careful people leave them.
func (r *run) findTwin(c component) string {
	entries, _ := os.ReadDir(r.disk.path(manifestsDir))
	for _, entry := range entries {
		path := manifestsDir + "/" + entry.Name()
		if path == manifestPath(c) || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		var other metav1.PartialObjectMetadata
		text, _ := r.disk.read(path)
		if decode(text, &other) == nil && other.Name == c.name && other.Namespace == metav1.NamespaceSystem {
			return path
		}
	}
	return ""
}

// checkAPIServer refuses what the patch would overwrite or turn into an invalid pod.
func (r *run) checkAPIServer(m manifest) (fix string, err error) {
	if ours := m.sidecar() != nil && slices.Equal(m.main.Args, []string{noAnonymousFlag}); len(m.main.Args) > 0 && !ours {
		return "move them to the end of command, where kubeadm keeps flags", errors.New("the container has args, which the patch would replace")
	}
	const restore = "restore the probe that kubeadm wrote"
	for name, probe := range map[string]*corev1.Probe{"startupProbe": m.main.StartupProbe, "livenessProbe": m.main.LivenessProbe} {
		if probe != nil && (probe.Exec != nil || probe.GRPC != nil) {
			return restore, fmt.Errorf("its %s is not an httpGet over HTTPS", name)
		}
	}
	if ready := m.main.ReadinessProbe; ready == nil || ready.HTTPGet == nil || ready.HTTPGet.Scheme != corev1.URISchemeHTTPS {
		return restore, errors.New("its readinessProbe is not an httpGet over HTTPS")
	}
	return r.checkAuthenticationConfig(m)
}

// checkAuthenticationConfig refuses unless the file, if any, is known to leave anonymous
// requests to the flag. An API server that is given both does not start.
func (r *run) checkAuthenticationConfig(m manifest) (fix string, err error) {
	inPod := m.main.Flags.Value("authentication-config")
	if inPod == "" {
		return "", nil
	}
	const leaveOut = "leave kube-apiserver out of --components"
	path, mounted := m.hostPath(inPod)
	if !mounted {
		return "mount it from the host, or " + leaveOut, fmt.Errorf("--authentication-config=%s is on no hostPath volume, so it cannot be read", inPod)
	}
	var config object
	text, err := r.disk.read(path)
	if err == nil {
		err = decode(text, &config)
	}
	if err != nil {
		return "repair that file, or " + leaveOut, fmt.Errorf("its --authentication-config is %s, which cannot be read: %w", path, err)
	}
	if config["anonymous"] != nil {
		return leaveOut + ": that file can limit anonymous requests to the health paths by itself",
			fmt.Errorf("%s configures anonymous requests, so the API server would refuse %s", path, noAnonymousFlag)
	}
	return "", nil
}

// checkPortIsFree refuses a port held by something else, which would also
// answer in the sidecar's place and pass for it.
func (r *run) checkPortIsFree(s step, problems *problem.List) {
	if s.before.sidecar() != nil {
		return // it is our own
	}
	sockets, err := r.ports.listeners(s.port())
	if err != nil {
		problems.Add("local ports", "", err.Error(), "run this on the node itself, with /proc mounted")
	}
	for _, other := range sockets {
		if other.address.IsUnspecified() || slices.Contains(s.node.ips, other.address) {
			problems.Add(s.name, "", fmt.Sprintf("something already listens on %s", netip.AddrPortFrom(other.address, s.port())),
				"if that is the rbacgate DaemonSet, turn its "+s.preset.Name+" preset off first")
		}
	}
}

// checkIsRunning refuses to restart a component that is in trouble already. A
// trial that was interrupted is the exception: that run may be the cause.
func (r *run) checkIsRunning(ctx context.Context, s step, problems *problem.List) {
	if !s.restarts() || r.disk.exists(rollbackPath(s.component)) {
		return
	}
	if err := r.await(ctx, min(r.options.Timeout, time.Minute), r.componentIsHealthy(s.component, s.listen)); err != nil {
		problems.Add(s.name, "", "not healthy before any change: "+err.Error(), "bring it up first, or leave it out of --components")
	}
}
