package validate

import (
	"bytes"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
	"github.com/rbacgate/rbacgate/internal/config"
	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/route"
)

// verdict is what is known about one container.
type verdict struct {
	container *container
	flags     pod.Flags
	program   Program
	// problems stop it, and unknowns might.
	problems, unknowns, warnings []problem.Problem
	// unread are files that are mounted, such as certificates, and whose content is not checked.
	unread []string
}

// judge tries a container on each family of addresses, since a manifest does not show the cluster's.
// One that starts on only some gets the verdict of the first of those, with the others as unknowns.
func judge(c *container, compile Compile) (best *verdict) {
	var tried [][]string
	var elsewhere []problem.Problem
	for _, f := range families() {
		words, unknown, err := c.words(f)
		if slices.ContainsFunc(tried, func(earlier []string) bool { return slices.Equal(earlier, words) }) {
			continue
		}
		tried = append(tried, words)
		v := &verdict{container: c, flags: pod.ParseFlags(words)}
		if err != nil {
			v.problems = []problem.Problem{{Key: "env", Text: err.Error(), Fix: "shorten them"}}
			return v
		}
		v.judgeWords(words, unknown, compile)
		if len(v.problems) > 0 {
			first := v.problems[0]
			first.Key, first.File = "on "+f.name+" clusters it will not start: "+first.Where(), ""
			elsewhere = append(elsewhere, first)
		}
		if best == nil || len(best.problems) > 0 && len(v.problems) == 0 {
			best = v
		}
	}
	if len(best.problems) == 0 {
		best.unknowns = append(best.unknowns, elsewhere...)
	}
	return best
}

// judgeWords takes the expanded command and arguments, and the variables left in them that the cluster may define.
func (v *verdict) judgeWords(words, unknown []string, compile Compile) {
	c := v.container
	var problems problem.List
	switch {
	case c.owner.malformed != "":
		problems.Add("the pod", "", c.owner.malformed, "correct that field; numbers and true or false need quotes in args and env")
	case len(words) == 0 && c.partial(): // its flags are all elsewhere
	case len(c.Command) > 0 && !inImage(words[0]):
		problems.Add("command", words[0], noSuchProgram+", and no shell", "remove command, and give the gate's flags in args")
	default:
		v.program = compile(words[min(1, len(c.Command)):], v.readConfig, &problems)
		if v.program.Table != nil || v.program.Controller {
			v.checkFiles(&problems)
			v.checkCredential(&problems)
			v.checkVariables(&problems)
		}
		v.checkHooks(&problems)
	}
	if c.owner.strange != "" {
		problems.Warn("the pod", "", c.owner.strange+"; kubectl apply refuses a field that the cluster does not know")
	}

	// What is wrong with a variable's name may be right with its value.
	hangsOnUnknown := func(p problem.Problem) bool {
		return slices.ContainsFunc(unknown, func(name string) bool { return strings.Contains(p.Key+" "+p.Value, name) })
	}
	v.problems = slices.DeleteFunc(problems.Errors(), hangsOnUnknown)
	v.warnings = slices.DeleteFunc(problems.Warnings(), hangsOnUnknown)
	for _, name := range unknown {
		v.cannotTell(name, "the manifests do not give its value")
	}
	if v.program.Unchecked != "" {
		v.cannotTell("rbacgate "+v.program.Unchecked, "its flags are checked only when it runs")
	}
	if c.partial() {
		v.cannotTell("the rest of the pod", c.missing())
	}
}

func (v *verdict) cannotTell(subject, why string) {
	v.unknowns = append(v.unknowns, problem.Problem{Key: subject, Text: why})
}

func (v *verdict) readConfig(name string) ([]byte, error) {
	data, err := v.container.file(name)
	if _, unseen := errors.AsType[unseenError](err); unseen {
		v.cannotTell(name, err.Error())
		return nil, config.ErrUnseen
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

func (v *verdict) listeners() []*route.Listener {
	if v.program.Table == nil {
		return nil
	}
	return v.program.Table.Listeners
}

// checkFiles asks only for a volume. Certificates are often filled in after the manifests are applied.
func (v *verdict) checkFiles(problems *problem.List) {
	c := v.container
	var needed, unmounted []string
	for _, flag := range []string{"tls-cert-file", "tls-private-key-file", "client-ca-file", "oidc-ca-file", "kubeconfig"} {
		needed = append(needed, v.flags.Value(flag))
	}
	for _, listener := range v.listeners() {
		if u := listener.Upstream; u != nil {
			needed = append(needed, u.CAFile, u.CertFile, u.KeyFile)
		}
	}
	for _, file := range slices.Compact(slices.Sorted(slices.Values(needed))) {
		switch file = filepath.ToSlash(file); {
		case file == "", file == "/etc/ssl/certs/ca-certificates.crt": // the image has that
		case c.mounts(file) || c.partial() || strings.Contains(file, "$("):
			v.unread = append(v.unread, file)
		default:
			unmounted = append(unmounted, file)
		}
	}
	if len(unmounted) > 0 {
		problems.Add(strings.Join(unmounted, ", "), "", "no volume is mounted there", "add a volumeMount, or correct the path")
	}
	// The image has no directory that its user can write to.
	if log := v.flags.Value("audit-log-path"); log != "" && log != "-" && !strings.HasPrefix(log, "/dev/") && !c.locate(log).Writable() && !c.partial() {
		problems.Add("--audit-log-path", log, "no writable volume is mounted there", "mount one that the gate can write to, or give - for standard output")
	}
}

func (v *verdict) checkCredential(problems *problem.List) {
	c, flags := v.container, v.flags
	needed := v.program.NeedsAPI || v.program.Controller && !c.sets("KUBECONFIG") ||
		flags.Value("service-name") != "" || flags.Bool("rotate-server-certificates") || flags.Bool("rotate-certificates") || flags.Bool("internal-ips-only")
	if needed && flags.Value("kubeconfig")+flags.Value("bootstrap-kubeconfig") == "" && !c.mounts(tokenFile) && !c.partial() {
		problems.Add("automountServiceAccountToken", "false", "it has no credential for the API server", "mount the token, or give --kubeconfig")
	}
}

// checkVariables refuses what the gate would take for a host's name, and fail on only when it listens.
func (v *verdict) checkVariables(problems *problem.List) {
	for _, flag := range []string{"secure-listen-address", "insecure-listen-address"} {
		address := v.flags.Value(flag)
		if name := problem.FindVariable(address); name != "" {
			problems.Add("--"+flag, address, "nothing expands "+name, "write it as $(NAME), and define NAME in the container's env")
		} else if strings.Contains(address, ",") {
			problems.Add("--"+flag, address, "has several addresses", "give them in --node-ip, and only the port here")
		}
	}
	if name := "KUBE_RBAC_PROXY_CONFIG"; v.container.sets(name) {
		problems.Add(name, "", "only Deckhouse's fork reads this, so its rules would be lost", "move them to --config-file; see Forks in docs/migrating.md")
	}
}

const noSuchProgram = "rbacgate's image has no such program"

func inImage(program string) bool {
	return slices.Contains([]string{
		"rbacgate", "/usr/local/bin/rbacgate", "kube-rbac-proxy", "/usr/local/bin/kube-rbac-proxy", "/usr/bin/kube-rbac-proxy",
	}, program)
}

func (v *verdict) checkHooks(problems *problem.List) {
	for _, h := range v.container.hooks() {
		switch {
		case inImage(h.program):
		case h.field == "preStop":
			problems.Warn(h.field, h.program, noSuchProgram+"; to wait, use preStop.sleep")
		default:
			problems.Add(h.field, h.program, noSuchProgram+", and no shell", "remove it, or use httpGet or tcpSocket")
		}
	}
}
