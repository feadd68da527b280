package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/rbacgate/rbacgate/internal/kube"
)

// oldestKubernetes is the chart's kubeVersion.
const oldestKubernetes = "1.30"

const enforceLabel = "pod-security.kubernetes.io/enforce"

// survey is what --preflight has learnt. It only ever gets and lists, and connects to no node.
type survey struct {
	*Checker
	version                    string
	controlPlaneNodes, workers int
	// pods are the control plane's, by component.
	pods map[string][]componentPod

	findings []finding
	values   map[string]any
}

// preflight says what will and will not work on the cluster, and which of the chart's values to set.
func (c *Checker) preflight(ctx context.Context) (outcome, error) {
	s := &survey{Checker: c, values: map[string]any{}}
	for _, part := range []func(context.Context) error{s.checkVersion, s.checkNodes, s.checkComponents, s.checkAuthority, s.checkPodSecurity} {
		if err := part(ctx); err != nil {
			return outcome{}, err
		}
	}
	s.checkNodeRestriction()

	o := outcome{findings: s.findings, values: s.values}
	if failed := slices.DeleteFunc(slices.Clone(s.findings), func(f finding) bool { return f.status != statusFail }); len(failed) > 0 {
		o.problems = []string{fmt.Sprintf("%d of %d checks failed", len(failed), len(s.findings))}
	}
	return o, nil
}

// preflightText has a line for each finding, and then the values as a file for Helm.
func (o outcome) preflightText() string {
	var lines []string
	for _, f := range o.findings {
		lines = append(lines, fmt.Sprintf("%-7s  %s: %s", f.status.word(), f.title, f.failure.cause))
		if f.failure.advice != "" {
			lines = append(lines, f.failure.fix()...)
		}
	}
	values, _ := yaml.Marshal(o.values) // maps, strings, numbers and booleans always encode
	return paragraph(lines) + "\nValues for the chart:\n\n" + string(values)
}

// note adds a finding. fix is the advice, if any, and then its commands.
func (s *survey) note(id, title string, verdict status, detail string, fix ...string) {
	f := &failure{cause: detail}
	if len(fix) > 0 {
		f.advice, f.commands = fix[0], fix[1:]
	}
	s.findings = append(s.findings, finding{id, title, verdict, f})
}

// set recommends a value for a key such as presets.etcd.port.
func (s *survey) set(key string, value any) {
	parent, path := s.values, strings.Split(key, ".")
	for _, name := range path[:len(path)-1] {
		child, ok := parent[name].(map[string]any)
		if !ok {
			child = map[string]any{}
			parent[name] = child
		}
		parent = child
	}
	parent[path[len(path)-1]] = value
}

// olderThan is false of a version that does not parse.
func olderThan(text, limit string) bool {
	v, err := version.ParseGeneric(text)
	return err == nil && v.LessThan(version.MustParseGeneric(limit))
}

func (s *survey) checkVersion(ctx context.Context) error {
	var info struct{ GitVersion string }
	if err := s.cluster.get(ctx, "/version", &info); err != nil {
		return fmt.Errorf("asking the API server for its version: %w", err)
	}
	s.version = info.GitVersion
	switch _, err := version.ParseGeneric(s.version); {
	case err != nil:
		s.note("version", "version", statusUnknown, fmt.Sprintf("%q is no version", s.version), "see that this is Kubernetes "+oldestKubernetes+" or later")
	case olderThan(s.version, oldestKubernetes):
		s.note("version", "version", statusFail, s.version+" is too old: the manifests need admission policies, and tokens that name their pod's node",
			"upgrade to "+oldestKubernetes+" or later; until then, only a sidecar with a certificate of your own works")
	case olderThan(s.version, "1.31"):
		s.note("version", "version", statusOK, s.version+", whose scheduler has /healthz but no /livez or /readyz")
	default:
		s.note("version", "version", statusOK, s.version)
	}
	return nil
}

func (s *survey) checkNodes(ctx context.Context) error {
	var old, unaddressed []string
	talos := false
	err := each(ctx, s.cluster, kube.NodesPath, func(n *corev1.Node) {
		info := n.Status.NodeInfo
		switch {
		case info.OperatingSystem == "windows":
			return
		case kube.IsControlPlane(n):
			s.controlPlaneNodes++
		default:
			s.workers++
		}
		if olderThan(info.KubeletVersion, oldestKubernetes) {
			old = append(old, n.Name)
		}
		if len(kube.NodeIPs(n, corev1.NodeInternalIP)) == 0 {
			unaddressed = append(unaddressed, n.Name)
		}
		talos = talos || strings.HasPrefix(info.OSImage, "Talos")
	})
	if err != nil {
		return fmt.Errorf("listing nodes: %w", err)
	}
	s.note("nodes", "nodes", statusOK, fmt.Sprintf("%d of the control plane, and %d other Linux nodes", s.controlPlaneNodes, s.workers))
	if len(old) > 0 {
		s.note("kubelet-version", "kubelets", statusWarn, "older than "+oldestKubernetes+" on "+some(old)+", where a gate may not be told its node's addresses",
			"upgrade them, or keep gates off them with daemonSets.workers.nodeSelector")
	}
	if len(unaddressed) > 0 {
		s.note("node-addresses", "addresses", statusWarn, "no InternalIP on "+some(unaddressed)+", so a gate there gets no certificate",
			"give their kubelets --node-ip, or keep gates off them with daemonSets.workers.nodeSelector")
	}
	s.suggestLayout(talos)
	return nil
}

// some names the first few.
func some(names []string) string {
	const most = 3
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

func (s *survey) suggestLayout(talos bool) {
	var file, detail string
	switch {
	case strings.Contains(s.version, "+k3s"):
		file, detail = "k3s", "this is k3s"
	case strings.Contains(s.version, "+rke2"):
		file, detail = "rke2", "this is RKE2"
	case talos:
		file, detail = "talos", "this is Talos"
	case s.controlPlaneNodes == 0:
		file, detail = "managed", "no Node has the label "+kube.ControlPlaneLabel+", as in a managed cluster"
	default:
		return
	}
	s.note("layout", "layout", statusWarn, detail, "start from deploy/values/"+file+".yaml, and see docs/clusters.md")
}

// checkAuthority recommends the one that is installed, and otherwise our own.
func (s *survey) checkAuthority(ctx context.Context) error {
	k := s.cluster.controller(ctx, approver)
	if k.err != nil {
		return fmt.Errorf("looking for an installed approver: %w", k.err)
	}
	installed := k.deployment != nil && s.cluster.controller(ctx, signer).deployment == nil
	s.note("authority-own", "authority own", statusOK, "the default, which needs no signer of the cluster's")
	s.set("certificates.authority", "own")

	const id, title = "authority-cluster", "authority cluster"
	managers := s.pods["kube-controller-manager"]
	switch i := slices.IndexFunc(managers, func(p componentPod) bool { return !p.signs() }); {
	case i >= 0:
		s.note(id, title, statusWarn, managers[i].whole.Name+" does not sign certificates, as with an external CA", "keep the default authority, own")
		return nil
	case len(managers) == 0:
		s.note(id, title, statusUnknown, "with no controller manager's pod to read, there is no telling whether it signs certificates", "keep the default authority, own")
	case s.workers > 0:
		s.note(id, title, statusOK, "the controller manager signs certificates; workers need your nodes' networks in approver.allowedCIDRs")
	default:
		s.note(id, title, statusOK, "the controller manager signs certificates")
	}
	if installed {
		s.findings[len(s.findings)-1].failure.cause += "; it is the one installed"
		s.set("certificates.authority", "cluster")
	}
	return nil
}

func (s *survey) checkPodSecurity(ctx context.Context) error {
	const id, title = "pod-security", "Pod Security"
	name := s.given.Namespace
	var namespace corev1.Namespace
	err := s.cluster.get(ctx, "/api/v1/namespaces/"+name, &namespace)
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("reading the namespace %s: %w", name, err)
	}
	fix := []string{"our plain manifests label their namespace; before a helm install, run this"}
	if err != nil {
		fix = append(fix, s.kubectl("create", "namespace", name))
	}
	fix = append(fix, s.kubectl("label", "namespace", name, "--overwrite", enforceLabel+"=privileged"))

	servers := s.pods["kube-apiserver"]
	configured := slices.ContainsFunc(servers, func(p componentPod) bool { return p.Flags.Value("admission-control-config-file") != "" })
	switch level := namespace.Labels[enforceLabel]; {
	case level == "privileged":
		s.note(id, title, statusOK, "the namespace "+name+" admits pods on the host's network")
	case level != "":
		s.note(id, title, statusFail, "the namespace "+name+" enforces "+level+", which refuses pods on the host's network", fix...)
	case configured || len(servers) == 0:
		s.note(id, title, statusUnknown, "the namespace "+name+" has no level of its own, and the cluster's default may refuse pods on the host's network", fix...)
	default:
		s.note(id, title, statusOK, "the API server enforces no level by default")
	}
	return nil
}

func (s *survey) checkNodeRestriction() {
	const id, plugin = "node-restriction", "NodeRestriction"
	const risk = "a kubelet can label its Node as the control plane's and edit other Nodes, and so get certificates for their addresses"
	var lacking []string
	for _, p := range s.pods["kube-apiserver"] {
		if !slices.Contains(p.Flags.List("enable-admission-plugins"), plugin) {
			lacking = append(lacking, p.whole.Name)
		}
	}
	switch {
	case len(s.pods["kube-apiserver"]) == 0:
		s.note(id, plugin, statusUnknown, "there is no API server's pod to read", "see that this admission plugin is on; without it, "+risk)
	case len(lacking) > 0:
		s.note(id, plugin, statusWarn, "off in "+some(lacking)+", so "+risk, "add it to the API server's --enable-admission-plugins")
	default:
		s.note(id, plugin, statusOK, "on in every API server")
	}
}
