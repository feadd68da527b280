package install

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
	"github.com/rbacgate/rbacgate/internal/admin/shell"
	"github.com/rbacgate/rbacgate/internal/problem"
)

// source is where a sidecar gets the certificates that no signer gives it.
type source int

const (
	signedHere source = iota // with the node's kubeadm CA
	bootstrapToken
	givenFiles
)

// settings is all that the options say about one sidecar. A run starts from those
// of the sidecar that last worked, so leaving an option out changes nothing.
type settings struct {
	image     string
	own       bool // the serving certificate comes from rbacgate's signer
	nodeName  string
	nodeIPs   []netip.Addr
	extraArgs []string

	// signerNamespace has the list of scrapers' certificates. Only the authority own has one.
	signerNamespace string
	// noSigner says that it was cleared on purpose, so that no later run looks it up.
	noSigner bool

	source source
	// sourcePath is the bootstrap kubeconfig, or the directory of files.
	// It is "" for files whose directory was not recorded.
	sourcePath string
}

func (s settings) authority() string {
	if s.own {
		return authorityOwn
	}
	return authorityCluster
}

// chooseSidecars returns the sidecars that the run is to leave, and says what their
// settings are. byDefault is true if neither the options nor the node chose the components.
func (r *run) chooseSidecars(findSigner func() (namespace string, err error)) (sidecars []sidecar, byDefault bool, err error) {
	installed := map[string]settings{}
	for _, c := range allComponents() {
		if s, ok := r.lastGood(c); ok {
			installed[c.name] = s
		}
	}
	names := r.options.Components
	if names == nil {
		names = slices.Collect(maps.Keys(installed))
		if byDefault = len(names) == 0 || r.state.Unfinished; byDefault {
			names = append(names, schedulerName, controllerManagerName)
		}
	}
	for _, c := range componentsNamed(names...) {
		last, ok := installed[c.name]
		if !ok {
			last = firstSettings(c, installed)
		}
		s := sidecar{c, c.preset.Port, last.with(r.options, c)}
		if err := errors.Join(s.checkSettings(), r.settleSigner(&s, last, findSigner)); err != nil {
			return nil, false, err
		}
		r.say("%s: using %s", c.name, shell.Join(s.flags()...))
		for _, arg := range installed[c.name].extraArgs {
			if !slices.Contains(s.extraArgs, arg) {
				r.say("%s: dropping %s, which is not among the new --sidecar-arg flags", c.name, shell.Join(arg))
			}
		}
		if c.isAPIServer() && !r.disk.exists(backupPath(c)) {
			r.say("Warning: with %s, \"kubeadm join\" by token discovery stops working (use --discovery-file, with a token in that file),\n"+
				"and load balancers must check https://NODE:%d/readyz instead of the API server's own port.", noAnonymousFlag, healthPort)
		}
		sidecars = append(sidecars, s)
	}
	return sidecars, byDefault, nil
}

// lastGood returns the settings of the sidecar that last worked. During a trial that
// is not the live one. The patch has them before the first boot, and after an upgrade
// that dropped the sidecar.
func (r *run) lastGood(c component) (settings, bool) {
	working := manifestPath(c)
	if r.disk.exists(rollbackPath(c)) {
		working = rollbackPath(c)
	}
	for _, path := range []string{working, patchPath(r.state.PatchesDir, c)} {
		var p corev1.Pod
		text, _ := r.disk.read(path)
		_ = decode(text, &p) // planStep reports a manifest that cannot be read
		container := pod.Named(&p.Spec, pod.GateName)
		if container == nil {
			continue
		}
		s, noted := sidecarOf(c, container).settings, r.state.Sidecars[c.name]
		s.nodeName = cmp.Or(s.nodeName, noted.NodeName)
		s.noSigner = noted.NoSigner && s.signerNamespace == ""
		switch {
		case s.source == bootstrapToken:
			s.sourcePath = r.disk.path(configDir(c) + bootstrapKubeconfigFile)
		case noted.CertificatesFrom != "" && (s.source == givenFiles || s.own || c.isAPIServer()):
			s.source, s.sourcePath = givenFiles, noted.CertificatesFrom
		}
		return s, true
	}
	return settings{}, false
}

func (s sidecar) notes() (n notes) {
	n.NoSigner = s.noSigner
	if !s.rotates() {
		n.NodeName = s.nodeName
	}
	if s.source == givenFiles {
		n.CertificatesFrom = s.sourcePath
	}
	return n
}

// firstSettings are those that a component's first sidecar starts from: those of
// the node's others, with the authority own unless they all have cluster.
func firstSettings(c component, installed map[string]settings) settings {
	first, found := installed[apiServerName], false
	first.own, first.extraArgs = true, nil
	for _, other := range allComponents() {
		if s, ok := installed[other.name]; ok && !other.isAPIServer() && (!found || s.own && !first.own) {
			first, found = s, true
		}
	}
	if first.source == bootstrapToken { // the other's token has probably expired
		first.source, first.sourcePath = signedHere, ""
	}
	if c.isAPIServer() { // which serves no metrics, and has no authority
		first.own, first.extraArgs, first.signerNamespace, first.noSigner = false, nil, "", false
	}
	return first
}

// with returns the settings with each option that was given in place of its value.
func (s settings) with(o Options, c component) settings {
	s.image = cmp.Or(o.Image, s.image)
	if o.NodeName != nil {
		s.nodeName = *o.NodeName
	}
	if o.NodeIPs != nil {
		s.nodeIPs = nodeAddresses(o.NodeIPs...)
	}
	s.chooseSource(givenFiles, o.CertificatesFrom)
	if c.isAPIServer() {
		return s
	}
	if o.SidecarArgs != nil {
		s.extraArgs = o.SidecarArgs
	}
	if s.own = cmp.Or(o.Authority, s.authority()) == authorityOwn; s.own {
		s.chooseSource(bootstrapToken, new("")) // a token is of use only with the approver
	} else {
		s.signerNamespace = "" // once the signer has gone, its namespace may become anyone's
	}
	if o.SignerNamespace != nil {
		s.signerNamespace, s.noSigner = *o.SignerNamespace, *o.SignerNamespace == ""
	}
	s.chooseSource(bootstrapToken, o.BootstrapKubeconfig)
	return s
}

func (s *settings) chooseSource(from source, path *string) {
	if isSet(path) {
		s.source, s.sourcePath = from, *path
	} else if path != nil && s.source == from {
		s.source, s.sourcePath = signedHere, ""
	}
}

func (s sidecar) checkSettings() error {
	var problems problem.List
	if s.image == "" {
		problems.AddAs(problem.Missing, "--image", "", "required for a node's first sidecar", "name the rbacgate image, such as --image=localhost/rbacgate:dev")
	}
	if s.own && s.source == bootstrapToken {
		problems.Add("--bootstrap-kubeconfig", s.sourcePath, "needs the approver, and the authority of "+s.name+" is own",
			"give --authority=cluster, or a client certificate in --certificates-from")
	}
	if !s.own && s.signerNamespace != "" {
		problems.Add("--signer-namespace", s.signerNamespace, "needs the signer, and the authority of "+s.name+" is cluster", "give --authority=own, or leave this out")
	}
	if s.source == givenFiles && s.sourcePath == "" {
		problems.AddAs(problem.Missing, "--certificates-from", "", s.name+" has its certificates from a directory that is not on record",
			"give it once more; or give --certificates-from= to sign them with this node's CA")
	}
	return problems.Err()
}

// flags shows the settings as the user would give them.
func (s sidecar) flags() []string {
	var flags []string
	add := func(name, value string) {
		if value != "" {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	if !s.isAPIServer() {
		add("authority", s.authority())
	}
	add("image", s.image)
	if add("signer-namespace", s.signerNamespace); s.own && s.noSigner {
		flags = append(flags, "--signer-namespace=")
	}
	add("node-name", s.nodeName)
	add("node-ip", joinAddresses(s.nodeIPs))
	if s.source == bootstrapToken {
		add("bootstrap-kubeconfig", s.sourcePath)
	} else {
		add("certificates-from", s.sourcePath)
	}
	for _, arg := range s.extraArgs {
		add("sidecar-arg", arg)
	}
	return flags
}
