// Package validate says whether a container in a manifest will start with
// rbacgate's image, and what would be different from kube-rbac-proxy.
package validate

import (
	"bytes"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
	"github.com/rbacgate/rbacgate/internal/config"
	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/route"
)

// Gate is what a container's arguments come to.
type Gate struct {
	// Unchecked is the command that they run, if its flags depend on the machine, as install's do.
	Unchecked string
	// Controller is set for the signer and the approver, which need the API server and have no Table.
	Controller bool
	config.Result
}

// Compile checks arguments as the binary does at start, but reads only the config
// file, and that with readConfig. Its Gate has a Table only if the arguments serve.
type Compile func(args []string, readConfig files.ReadFunc, problems *problem.List) Gate

// Verdict is what is known about one container.
type Verdict struct {
	container *Container
	flags     pod.Flags
	gate      Gate
	// problems stop it, and unknowns might.
	problems, unknowns, warnings []string
	// unread are files that are mounted, such as certificates, and whose content is not checked.
	unread []string
}

// inImage reports whether rbacgate's image has the program.
func inImage(program string) bool {
	return slices.Contains([]string{
		"rbacgate", "/usr/local/bin/rbacgate", "kube-rbac-proxy", "/usr/local/bin/kube-rbac-proxy", "/usr/bin/kube-rbac-proxy",
	}, program)
}

// Of judges a container on each family of addresses, since a manifest does not show the cluster's.
func Of(c *Container, compile Compile) *Verdict {
	var best *Verdict
	var first []string
	var stopped []string // on which families, and why
	for i, family := range Families() {
		words, unknown, err := c.Words(family)
		if i == 0 {
			first = words
		} else if slices.Equal(words, first) {
			continue
		}
		v := judge(c, words, unknown, err, compile)
		for _, problem := range v.problems {
			stopped = append(stopped, "on "+family.Name+" clusters it will not start: "+problem)
		}
		if best == nil || len(best.problems) > 0 && len(v.problems) == 0 {
			best = v
		}
	}
	if len(best.problems) == 0 {
		best.unknowns = append(best.unknowns, stopped...)
	}
	return best
}

func judge(c *Container, words, unknown []string, tooLong error, compile Compile) *Verdict {
	v := &Verdict{container: c, flags: pod.ParseFlags(words)}
	var problems problem.List
	switch {
	case c.Malformed != nil:
		problems.Add("the pod", "", c.Malformed.Error(), "correct that field; numbers and true or false need quotes in args and env")
	case tooLong != nil:
		problems.Add("env", "", tooLong.Error(), "shorten them")
	case len(c.Command) > 0 && !inImage(words[0]):
		problems.Add("command", words[0], "rbacgate's image has no such program, and no shell", "remove command, and give the gate's flags in args")
	default:
		if v.gate = compile(words[min(1, len(c.Command)):], v.readConfig, &problems); v.gate.Table != nil {
			v.checkPod(&problems)
		}
		if v.gate.Table != nil || v.gate.Controller {
			v.checkFiles(&problems)
		}
		v.checkHooks(&problems)
	}
	if c.Strange != nil {
		problems.Warn("the pod", "", c.Strange.Error()+"; kubectl apply refuses a field that the cluster does not know")
	}

	// What is wrong with a variable's name may be right with its value.
	hangsOnUnknown := func(text string) bool {
		return slices.ContainsFunc(unknown, func(name string) bool { return strings.Contains(text, name) })
	}
	v.problems = slices.DeleteFunc(texts(problems.Errors()), hangsOnUnknown)
	v.warnings = slices.DeleteFunc(texts(problems.Warnings()), hangsOnUnknown)
	for _, name := range unknown {
		v.unknowns = append(v.unknowns, name+": the manifests do not give its value")
	}
	if v.gate.Unchecked != "" {
		v.unknowns = append(v.unknowns, "rbacgate "+v.gate.Unchecked+": its flags are checked only when it runs")
	}
	if c.Partial() {
		v.unknowns = append(v.unknowns, "the rest of the pod: "+c.Missing())
		if len(words) == 0 && c.Malformed == nil {
			v.problems = nil // its flags are all elsewhere
		}
	}
	return v
}

func texts(problems []problem.Problem) (texts []string) {
	for _, p := range problems {
		texts = append(texts, p.String())
	}
	return texts
}

func (v *Verdict) readConfig(name string) ([]byte, error) {
	data, err := v.container.File(name)
	if _, unseen := errors.AsType[UnseenError](err); unseen {
		v.unknowns = append(v.unknowns, name+": "+err.Error())
		return nil, config.ErrUnseen
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

// checkFiles asks only for a volume. Certificates are often filled in after the manifests are applied.
func (v *Verdict) checkFiles(problems *problem.List) {
	var files []string
	for _, flag := range []string{"tls-cert-file", "tls-private-key-file", "client-ca-file", "oidc-ca-file", "kubeconfig"} {
		files = append(files, v.flag(flag))
	}
	for _, listener := range v.listeners() {
		if u := listener.Upstream; u != nil {
			files = append(files, u.CAFile, u.CertFile, u.KeyFile)
		}
	}
	var unmounted []string
	for _, file := range slices.Compact(slices.Sorted(slices.Values(files))) {
		switch file = filepath.ToSlash(file); {
		case file == "", file == "/etc/ssl/certs/ca-certificates.crt": // the image has that
		case v.container.Mounts(file) || v.container.Partial() || strings.Contains(file, "$("):
			v.unread = append(v.unread, file)
		default:
			unmounted = append(unmounted, file)
		}
	}
	if len(unmounted) > 0 {
		problems.Add(strings.Join(unmounted, ", "), "", "no volume is mounted there", "add a volumeMount, or correct the path")
	}
	// The image has no directory that its user can write to.
	if log := v.flag("audit-log-path"); log != "" && log != "-" && !strings.HasPrefix(log, "/dev/") && !v.container.MayWrite(log) && !v.container.Partial() {
		problems.Add("--audit-log-path", log, "no writable volume is mounted there", "mount one that the gate can write to, or give - for standard output")
	}
	needsAPI := v.gate.NeedsAPI || v.gate.Controller && !v.container.Sets("KUBECONFIG") ||
		v.flags.Has("service-name") || v.flags.Bool("rotate-server-certificates") || v.flags.Bool("internal-ips-only")
	if needsAPI && v.flag("kubeconfig") == "" && v.flag("bootstrap-kubeconfig") == "" && !v.container.Mounts(TokenFile) && !v.container.Partial() {
		problems.Add("automountServiceAccountToken", "false", "it has no credential for the API server", "mount the token, or give --kubeconfig")
	}
}

func (v *Verdict) checkHooks(problems *problem.List) {
	for _, hook := range v.container.Hooks() {
		switch {
		case inImage(hook.Program):
		case hook.Field == "preStop":
			problems.Warn(hook.Field, hook.Program, "rbacgate's image has no such program; to wait, use preStop.sleep")
		default:
			problems.Add(hook.Field, hook.Program, "rbacgate's image has no such program, and no shell", "remove it, or use httpGet or tcpSocket")
		}
	}
}

func (v *Verdict) checkPod(problems *problem.List) {
	for _, flag := range []string{"secure-listen-address", "insecure-listen-address"} {
		if name := problem.FindVariable(v.flag(flag)); name != "" {
			problems.Add("--"+flag, v.flag(flag), "nothing expands "+name, "write it as $(NAME), and define NAME in the container's env")
		} else if strings.Contains(v.flag(flag), ",") {
			problems.Add("--"+flag, v.flag(flag), "has several addresses", "give them in --node-ip, and only the port here")
		}
	}
	if name := "KUBE_RBAC_PROXY_CONFIG"; v.container.Sets(name) {
		problems.Add(name, "", "only Deckhouse's fork reads this, so its rules would be lost", "move them to --config-file; see Forks in docs/migrating.md")
	}
}

func (v *Verdict) flag(name string) string { return v.flags.Value(name) }

func (v *Verdict) listeners() []*route.Listener {
	if v.gate.Table == nil {
		return nil
	}
	return v.gate.Table.Listeners
}
