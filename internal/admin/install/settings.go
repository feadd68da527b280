package install

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/rbacgate/rbacgate/internal/cli"
	"github.com/rbacgate/rbacgate/internal/shell"
	"github.com/rbacgate/rbacgate/internal/yamledit"
)

// source is where a sidecar gets the certificates that no signer gives it.
type source int

const (
	signedHere source = iota // with the node's kubeadm CA
	bootstrapToken
	givenFiles
)

// settings is all that the flags say about one sidecar. A run starts from those
// of the sidecar that last worked, so leaving a flag out changes nothing.
type settings struct {
	image     string
	own       bool // the serving certificate comes from rbacgate's signer
	nodeName  string
	nodeIPs   []netip.Addr
	extraArgs []string

	source source
	// sourcePath is the bootstrap kubeconfig, or the directory of files.
	// It is "" for files whose directory was not recorded.
	sourcePath string
}

// readSidecar is the inverse of change.sidecar. Whatever argument install would
// not have written counts as an extra one, so that a hand edit is kept too.
func readSidecar(c component, p pod) change {
	var args []string
	for _, arg := range items(p.sidecar(), "args") {
		text, _ := arg.(string)
		args = append(args, text)
	}
	// Ours come before the extra ones, which may repeat a flag.
	ours := func(prefix string) string {
		for _, arg := range args {
			if value, ok := strings.CutPrefix(arg, prefix); ok {
				return value
			}
		}
		return ""
	}
	ch := change{component: c, listenPort: c.preset.Port}
	ch.image, _ = p.sidecar()["image"].(string)
	ch.own = p.authority() == authorityOwn
	switch {
	case p.sidecarUses(configMount + "/" + bootstrapKubeconfigFile):
		ch.source = bootstrapToken
	case p.sidecarUses(configMount + "/" + servingFile):
		ch.source = givenFiles
	}
	if port, err := strconv.Atoi(ours("--preset=" + c.preset.Name + ":")); err == nil {
		ch.listenPort = port
	}
	if name := ours("--node-name="); !strings.Contains(name, "$") {
		ch.nodeName = name
	}
	for text := range strings.SplitSeq(ours("--node-ip="), ",") {
		if ip, err := netip.ParseAddr(text); err == nil {
			ch.nodeIPs = append(ch.nodeIPs, ip)
		}
	}
	written, _ := ch.arguments()
	for _, arg := range written {
		if i := slices.Index(args, arg.(string)); i >= 0 {
			args = slices.Delete(args, i, i+1)
		}
	}
	ch.extraArgs = args
	return ch
}

// isIn reports whether the pod's sidecar already has these settings.
func (c change) isIn(p pod) bool {
	return p.sidecar() != nil && reflect.DeepEqual(c.patch(), readSidecar(c.component, p).patch())
}

// lastGood returns the settings of the sidecar that last worked. During a trial that
// is not the live one. The patch has them before the first boot, and after an upgrade
// that dropped the sidecar.
func (r *run) lastGood(c component) (settings, bool) {
	manifest := manifestPath(c)
	if r.disk.exists(rollbackPath(c)) {
		manifest = rollbackPath(c)
	}
	for _, path := range []string{manifest, patchPath(r.state.PatchesDir, c)} {
		data, _ := r.disk.read(path) // planManifest reports a manifest that cannot be read
		whole, _ := yamledit.Decode(data)
		p := pod{spec: child(whole, "spec")}
		if p.sidecar() == nil {
			continue
		}
		s, noted := readSidecar(c, p).settings, r.state.Sidecars[c.name]
		s.nodeName = cmp.Or(s.nodeName, noted.NodeName)
		switch {
		case s.source == bootstrapToken:
			s.sourcePath = r.disk.path(configDir(c) + "/" + bootstrapKubeconfigFile)
		case noted.CertificatesFrom != "" && (s.source == givenFiles || s.own || c.isAPIServer()):
			s.source, s.sourcePath = givenFiles, noted.CertificatesFrom
		}
		return s, true
	}
	return settings{}, false
}

// remember notes the settings of a sidecar that its manifest does not show.
func (r *run) remember(c change) error {
	var noted sidecarState
	if !c.rotates() {
		noted.NodeName = c.nodeName
	}
	if c.source == givenFiles {
		noted.CertificatesFrom = c.sourcePath
	}
	return r.note(c.component, noted)
}

// chosenComponents are those of --components, else those that have a sidecar, else the default ones.
func (r *run) chosenComponents() (components []component, byDefault bool) {
	if len(r.Components) > 0 {
		return componentsNamed(r.Components), false
	}
	var names []string
	for _, c := range allComponents() {
		if _, ok := r.lastGood(c); ok {
			names = append(names, c.name)
		}
	}
	if byDefault = len(names) == 0 || r.state.Unfinished; byDefault {
		names = append(names, "kube-scheduler", "kube-controller-manager")
	}
	return componentsNamed(names), byDefault
}

// firstSettings are those that a component's first sidecar starts from: those of
// the node's others, with the authority own unless they all have cluster.
func (r *run) firstSettings(c component) settings {
	first, found := settings{own: true}, false
	for _, other := range allComponents() {
		s, ok := r.lastGood(other)
		if other.isAPIServer() { // it has no authority
			s.own, s.extraArgs, ok = true, nil, ok && !found
		}
		if ok && (!found || s.own && !first.own) {
			first, found = s, true
		}
	}
	if first.source == bootstrapToken { // the other's token has probably expired
		first.source, first.sourcePath = signedHere, ""
	}
	if c.isAPIServer() {
		first.own, first.extraArgs = false, nil
	}
	return first
}

// with returns the settings with each flag that was given in place of its value.
func (s settings) with(o *Options, c component) settings {
	s.image = cmp.Or(o.Image, s.image)
	if o.NodeName != nil {
		s.nodeName = *o.NodeName
	}
	if o.NodeIPs != nil {
		s.nodeIPs = o.NodeIPs
	}
	choose := func(from source, path *string) {
		switch {
		case path != nil && *path != "":
			s.source, s.sourcePath = from, *path
		case path != nil && s.source == from:
			s.source, s.sourcePath = signedHere, ""
		}
	}
	choose(givenFiles, o.CertificatesFrom)
	if c.isAPIServer() {
		return s
	}
	if o.SidecarArgs != nil {
		s.extraArgs = o.SidecarArgs
	}
	if o.Authority != "" {
		s.own = o.Authority == authorityOwn
	}
	if s.own { // a token is of use only with the approver
		choose(bootstrapToken, new(""))
	}
	choose(bootstrapToken, o.BootstrapKubeconfig)
	return s
}

// changesTo gives each component its settings, and says which of them no flag shows.
func (r *run) changesTo(components []component) ([]change, error) {
	var changes []change
	var problems cli.Problems
	for _, c := range components {
		last, installed := r.lastGood(c)
		if !installed {
			last = r.firstSettings(c)
		}
		s := last.with(r.Options, c)
		switch {
		case s.image == "":
			problems.Add("--image", "", "required for a node's first sidecar", "name the rbacgate image, such as --image=localhost/rbacgate:dev")
		case s.own && s.source == bootstrapToken:
			problems.Add("--bootstrap-kubeconfig", s.sourcePath, "needs the approver, and the authority of "+c.name+" is own",
				"give --authority=cluster, or a client certificate in --certificates-from")
		case s.source == givenFiles && s.sourcePath == "":
			problems.Add("--certificates-from", "", c.name+" has its certificates from a directory that is not on record",
				"give it once more; or give --certificates-from= to sign them with this node's CA")
		}
		if err := problems.Err(); err != nil {
			return nil, err
		}
		r.say("%s: using %s", c.name, shell.Join(s.flags(c)...))
		for _, arg := range last.extraArgs {
			if installed && !slices.Contains(s.extraArgs, arg) {
				r.say("%s: dropping %s, which is not among the new --sidecar-arg flags", c.name, shell.Join(arg))
			}
		}
		changes = append(changes, change{component: c, listenPort: c.preset.Port, settings: s})
	}
	return changes, nil
}

// flags returns the command line that gives these settings.
func (s settings) flags(c component) []string {
	var flags []string
	add := func(name, value string) {
		if value != "" {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	switch {
	case s.own:
		add("authority", authorityOwn)
	case !c.isAPIServer():
		add("authority", authorityCluster)
	}
	add("image", s.image)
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
