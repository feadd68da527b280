// Package publish runs `make release` against a registry on loopback, and uses
// what it made. That takes too long for every change; `make e2e-release` runs it.
// Every command runs in a network with no route out, so none can depend on a
// transparency log or any other service.
package publish

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const (
	address  = "127.0.0.1:5000" // in each test's own network
	registry = address + "/team"
	version  = "v9.8.7-test.1"
	tagged   = registry + "/rbacgate:" + version
	chartRef = registry + "/charts/rbacgate:9.8.7-test.1"
	files    = "dist/" + version + "/"

	linux = "PLATFORMS=linux/amd64 linux/arm64"
)

// publisher is someone with a clone, a registry, and a key pair in keys.
type publisher struct {
	t           *testing.T
	clone, keys string
	network     []string // the prefix that runs a command where the registry is
	env         []string
}

// newNetwork makes a network that has only loopback, and returns the prefix that runs a command in it.
func newNetwork(t *testing.T) []string {
	cmd := exec.Command("sleep", "infinity")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	holder, err := proc.Start(cmd)
	if err != nil {
		t.Fatalf("a network namespace needs root: %v", err)
	}
	t.Cleanup(holder.Kill)
	network := []string{"nsenter", "--net", "--target", strconv.Itoa(holder.PID()), "--"}
	(&publisher{t: t, network: network}).run("ip link set lo up")
	return network
}

// commitCheckout returns a repository whose one commit is this checkout, with its uncommitted changes.
func commitCheckout(t *testing.T) string {
	dir := t.TempDir()
	here := publisher{t: t, clone: must.Repo(t), env: []string{"GIT_CONFIG_GLOBAL=/dev/null"}}
	here.run(`go mod download && go -C release mod download
		git ls-files -z --cached --others --exclude-standard | tar --create --null --files-from=- --ignore-failed-read | tar --extract --no-same-owner --directory="$1"
		cd "$1" && git init --quiet && git add . && git -c user.name=test -c user.email=test@example.test commit --quiet --message=Release`, dir)
	return dir
}

func newPublisher(t *testing.T, origin string, network []string) *publisher {
	var path []string
	for _, name := range []string{"cosign", "crane", "helm", "syft"} {
		path = append(path, filepath.Dir(tools.Must(t, name)))
	}
	home := t.TempDir() // in place of the machine's logins and caches
	p := &publisher{t: t, clone: t.TempDir(), keys: t.TempDir(), network: network, env: []string{
		"PATH=" + strings.Join(append(path, os.Getenv("PATH")), ":"), "COSIGN_KEY=", "COSIGN_PASSWORD=test", "GOPROXY=off",
		"DOCKER_CONFIG=" + home, "HELM_CONFIG_HOME=" + home, "HELM_CACHE_HOME=" + home,
	}}
	p.run(`git clone --quiet "$1" . && cd "$2" && cosign generate-key-pair`, origin, p.keys)

	server, err := proc.Start(p.command("exec crane registry serve --address=" + address))
	must.Succeed(t, err)
	t.Cleanup(server.Kill)
	must.Succeed(t, server.Await(func() error { return p.command("crane catalog " + address).Run() }))
	return p
}

// step runs a subtest, and ends the test if it fails.
func (p *publisher) step(name string, part func(*publisher)) {
	p.t.Helper()
	if !p.t.Run(name, func(t *testing.T) {
		own := *p
		own.t = t
		part(&own)
	}) {
		p.t.FailNow()
	}
}

// command is a shell script that runs in the clone, with args as $1 and so on.
func (p *publisher) command(script string, args ...string) *exec.Cmd {
	args = slices.Concat(p.network, []string{"bash", "-eo", "pipefail", "-c", script, "script"}, args)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = p.clone, append(os.Environ(), p.env...)
	return cmd
}

// run returns the trimmed output of a script that must succeed.
func (p *publisher) run(script string, args ...string) string {
	p.t.Helper()
	var stderr strings.Builder
	cmd := p.command(script, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		p.t.Fatalf("%s %q: %v\n%s%s", script, args, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

// fails runs a script that must fail, and give that reason.
func (p *publisher) fails(reason, script string, args ...string) {
	p.t.Helper()
	if output, err := p.command(script, args...).CombinedOutput(); err == nil || !strings.Contains(string(output), reason) {
		p.t.Errorf("%s %q: want a failure with %q, got %v:\n%s", script, args, reason, err, output)
	}
}

func (p *publisher) want(want, script string, args ...string) {
	p.t.Helper()
	if got := p.run(script, args...); got != want {
		p.t.Errorf("%s %q gave:\n%s\nwant:\n%s", script, args, got, want)
	}
}

// release is the script that makes a release. Its arguments are further settings.
const release = "make release REGISTRY=" + registry + " VERSION=" + version + ` "$@"`

func (p *publisher) key() string { return "COSIGN_KEY=" + p.keys + "/cosign.key" }

// image returns the name of the pushed image, with its digest as the registry gives it.
func (p *publisher) image() string {
	p.t.Helper()
	return fmt.Sprintf("%s@%s", tagged, p.run("crane digest "+tagged))
}

// documented returns commands from the docs, for this registry and version.
func documented(t *testing.T, prefix string) string {
	t.Helper()
	return strings.NewReplacer("registry.example/team", registry, "1.2.3", version[1:]).Replace(strings.TrimSpace(chart.Documented(t, "releasing.md", prefix)))
}
