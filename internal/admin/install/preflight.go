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

	"github.com/rbacgate/rbacgate/internal/cli"
	"github.com/rbacgate/rbacgate/internal/yamledit"
)

// step is the installation of one sidecar, checked and ready to run.
type step struct {
	change
	before      []byte         // the manifest that was checked
	after       []byte         // and what it becomes
	listen      netip.AddrPort // where the component listens
	node        node
	credentials credentials
}

// plan checks everything, reports all that is wrong together, and writes nothing.
func (r *run) plan(ctx context.Context, components []component) ([]step, error) {
	if !slices.ContainsFunc(allComponents(), func(c component) bool { return r.disk.exists(manifestPath(c)) }) {
		return nil, fmt.Errorf("%s has none of kubeadm's manifests, such as kube-scheduler.yaml; %s", manifestsDir, notKubeadm)
	}
	changes, err := r.changesTo(components)
	if err := errors.Join(err, r.checkPatchesDir()); err != nil {
		return nil, err
	}
	var problems cli.Problems
	var steps []step
	var errNode, errCredentials error // each is reported once, since the cause is the same for all components
	for _, c := range changes {
		var n node
		if errNode == nil {
			if n, errNode = r.findNode(ctx, c.settings); errNode != nil {
				problems.Add("this node's name and addresses", "", errNode.Error(), "try again when the API server is up, or give --node-name and --node-ip")
			}
		}
		if n.hasExternalHostIP { // the kubelet's list would have the sidecars listen there
			c.nodeIPs = n.ips
		}
		s, ok := r.planManifest(c, &problems)
		if !ok || errNode != nil {
			continue
		}
		s.node = n
		r.checkPortIsFree(s, &problems)
		if errCredentials == nil {
			if s.credentials, errCredentials = r.makeCredentials(c, n); errCredentials != nil {
				problems.Add("first certificates", "", errCredentials.Error(), c.credentialsFix())
			}
		}
		steps = append(steps, s)
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	// These come last, since one downloads and the other waits.
	checked := map[string]bool{}
	for _, s := range steps {
		if !checked[s.image] && (r.Image != "" || !sameMeaning(s.before, s.after)) {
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

func (c change) credentialsFix() string {
	switch {
	case c.source == givenFiles:
		return "issue them as docs/static-pods.md describes under \"An external CA\""
	case c.isAPIServer():
		return "kube-apiserver needs the CA's key on this node, or --certificates-from"
	case c.source == bootstrapToken:
		return "give --bootstrap-kubeconfig a file from \"rbacgate bootstrap-kubeconfig\""
	}
	return "without the CA's key on this node, give --certificates-from, or --bootstrap-kubeconfig with --authority=cluster"
}

func (r *run) planManifest(ch change, problems *cli.Problems) (step, bool) {
	c := ch.component
	refuse := func(err error, fix string) (step, bool) {
		problems.Add(manifestPath(c), "", err.Error(), fix)
		return step{}, false
	}
	const repair = "repair the file, or leave this component out of --components"
	before, p, err := r.readManifest(c)
	if errors.Is(err, fs.ErrNotExist) {
		return refuse(err, "it does not run as a static pod of kubeadm here; leave it out of --components")
	} else if err != nil {
		return refuse(err, repair)
	}
	listen, fix, err := c.front(p)
	if err != nil {
		return refuse(err, fix)
	}
	if p.spec["hostNetwork"] != true {
		return refuse(errors.New("the pod is not on the host's network"), repair)
	}
	if twin := r.findTwin(c); twin != "" {
		return refuse(fmt.Errorf("%s defines the same pod, and the kubelet may run either", twin), "move that file out of "+manifestsDir)
	}
	if c.isAPIServer() {
		if fix, err := r.checkAPIServer(p); err != nil {
			return refuse(err, fix)
		}
	}
	ch.listenPort = int(listen.Port())
	s := step{change: ch, before: before, listen: listen}
	if r.Image == "" && ch.isIn(p) {
		s.after = before // as another release wrote it, or a person edited it
	} else if s.after, err = addSidecar(before, s.change); err == nil {
		_, err = r.plainManifest(c, s.after) // never go where uninstall cannot follow
	}
	if err != nil {
		return refuse(err, repair)
	}
	return s, true
}

// findTwin returns a second manifest of the component, as editors and careful people leave them.
func (r *run) findTwin(c component) string {
	entries, _ := os.ReadDir(r.disk.path(manifestsDir))
	for _, entry := range entries {
		path := manifestsDir + "/" + entry.Name()
		if path == manifestPath(c) || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		data, _ := r.disk.read(path)
		other, _ := yamledit.Decode(data)
		if metadata := child(other, "metadata"); metadata["name"] == c.name && metadata["namespace"] == "kube-system" {
			return path
		}
	}
	return ""
}

// checkAPIServer refuses what the patch would overwrite or turn into an invalid pod.
func (r *run) checkAPIServer(p pod) (fix string, err error) {
	args := items(p.main, "args")
	ours := p.sidecar() != nil && len(args) == 1 && args[0] == noAnonymousFlag
	if len(args) > 0 && !ours {
		return "move them to the end of command, where kubeadm keeps flags", errors.New("the container has args, which the patch would replace")
	}
	for _, name := range probeNames() {
		probe := child(p.main, name)
		if probe["exec"] != nil || probe["grpc"] != nil || name == "readinessProbe" && child(probe, "httpGet")["scheme"] != "HTTPS" {
			return "restore the probe that kubeadm wrote", fmt.Errorf("its %s is not an httpGet over HTTPS", name)
		}
	}
	return r.checkAuthenticationConfig(p)
}

// checkAuthenticationConfig refuses unless the file, if any, is known to leave anonymous
// requests to the flag. An API server that is given both does not start.
func (r *run) checkAuthenticationConfig(p pod) (fix string, err error) {
	inPod := p.flag("authentication-config", "")
	if inPod == "" {
		return "", nil
	}
	const leaveOut = "leave kube-apiserver out of --components"
	path, mounted := p.hostPath(inPod)
	if !mounted {
		return "mount it from the host, or " + leaveOut, fmt.Errorf("--authentication-config=%s is on no hostPath volume, so it cannot be read", inPod)
	}
	var config object
	data, err := r.disk.read(path)
	if err == nil {
		config, err = yamledit.Decode(data)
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
func (r *run) checkPortIsFree(s step, problems *cli.Problems) {
	p, _ := decodePod(s.before, s.component)
	if p.sidecar() != nil {
		return // it is our own
	}
	port := s.gatePort(s.listen.Port())
	sockets, err := r.ports.listeners(port)
	if err != nil {
		problems.Add("local ports", "", err.Error(), "run this on the node itself, with /proc mounted")
	}
	for _, other := range sockets {
		if other.address.IsUnspecified() || slices.Contains(s.node.ips, other.address) {
			problems.Add(s.name, "", fmt.Sprintf("something already listens on %s", netip.AddrPortFrom(other.address, port)),
				"if that is the rbacgate DaemonSet, turn its "+s.preset.Name+" preset off first")
		}
	}
}

func (r *run) checkImage(ctx context.Context, image string, problems *cli.Problems) {
	ctx, cancel := context.WithTimeout(ctx, max(r.Timeout, lookupTimeout))
	defer cancel()
	present, err := r.images.has(ctx, image)
	switch {
	case err != nil:
		problems.Add("--image", image, "cannot ask the container runtime for it: "+err.Error(), "make \"crictl images\" work on this node")
	case present && r.pulledWithSecret(image):
		r.say("Warning: the kubelet has pulled an image of this name with a pod's pull secret. A static pod cannot have one, so the kubelet may refuse it %s.\n"+
			"If it does, give the kubelet a credential for that registry, as docs/static-pods.md describes.", image)
	case present:
	case r.DryRun:
		r.say("%s is not on this node, and would be pulled.", image)
	default:
		r.say("Pulling %s", image)
		if err := r.images.pull(ctx, image); err != nil {
			problems.Add("--image", image, "not on this node, and it cannot be pulled: "+err.Error(),
				"correct the name, or load the image: ctr --namespace=k8s.io images import FILE")
		}
	}
}

// checkIsRunning refuses to restart a component that is in trouble already. A
// trial that was interrupted is the exception: that run may be the cause.
func (r *run) checkIsRunning(ctx context.Context, s step, problems *cli.Problems) {
	if sameMeaning(s.before, s.after) || r.disk.exists(rollbackPath(s.component)) {
		return
	}
	if err := r.await(ctx, min(r.Timeout, time.Minute), r.componentIsHealthy(s.component, s.listen)); err != nil {
		problems.Add(s.name, "", "not healthy before any change: "+err.Error(), "bring it up first, or leave it out of --components")
	}
}
