// Package prom runs a real Prometheus, and queries it.
package prom

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// Prometheus listens on loopback, and is killed when the test ends.
type Prometheus struct {
	t       testing.TB
	process *gate.Gate
	prefix  []string
	url     string
}

// Target is the state of one scrape target.
type Target struct {
	Labels    map[string]string
	ScrapeURL string
	Health    string // up, down or unknown
	LastError string
}

// Start runs the Prometheus on PATH with the configuration, and waits until it is ready.
// It and its queries run under prefix, such as "ip", "netns", "exec", NAME,
// which must exec its command and not fork it.
func Start(t testing.TB, config string, prefix ...string) *Prometheus {
	t.Helper()
	return Run(t, "prometheus", pki.TempFile(t, "prometheus.yaml", config), prefix...)
}

// Run is Start for a program that tools knows by name, and a file that may change.
func Run(t testing.TB, program, configFile string, prefix ...string) *Prometheus {
	t.Helper()
	address := proc.Loopback(proc.FreePort())
	p := &Prometheus{t: t, prefix: prefix, url: "http://" + address}
	p.process = gate.StartCommand(t, p.command(tools.Must(t, program),
		"--config.file="+configFile, "--storage.tsdb.path="+t.TempDir(), "--web.listen-address="+address))
	p.await(func() error { return p.get("/api/v1/query", new(any), "query=1") })
	return p
}

// Reload makes it read its configuration again, and does not wait.
func (p *Prometheus) Reload() { p.process.Signal(syscall.SIGHUP) }

// URL is where its HTTP API is.
func (p *Prometheus) URL() string { return p.url }

// Query evaluates an instant query. A scalar or a range is an error.
func (p *Prometheus) Query(query string) (model.Vector, error) {
	var data struct{ Result model.Vector }
	err := p.get("/api/v1/query", &data, "query="+query)
	return data.Result, err
}

// Targets returns the active targets.
func (p *Prometheus) Targets() ([]Target, error) {
	var data struct{ ActiveTargets []Target }
	err := p.get("/api/v1/targets", &data, "state=active")
	return data.ActiveTargets, err
}

// Await waits until query has a result, such as `count(up == 1) == 4`. If it
// never has, the test fails with the state of each target.
func (p *Prometheus) Await(query string) model.Vector {
	p.t.Helper()
	var result model.Vector
	p.await(func() (err error) {
		if result, err = p.Query(query); err != nil || len(result) > 0 {
			return err
		}
		targets, err := p.Targets()
		return errors.Join(fmt.Errorf("%s has no result; targets: %+v", query, targets), err)
	})
	return result
}

func (p *Prometheus) await(check func() error) {
	p.t.Helper()
	if err := p.process.Await(check); err != nil {
		p.t.Fatal(err)
	}
}

// get goes through curl, which can run under the prefix.
func (p *Prometheus) get(path string, data any, parameter string) error {
	output, err := p.command("curl", "--silent", "--show-error", "--fail-with-body", "--max-time", "30", "--noproxy", "*",
		"--get", "--data-urlencode", parameter, p.url+path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s?%s: %w: %s", path, parameter, err, output)
	}
	return json.Unmarshal(output, &struct{ Data any }{data})
}

func (p *Prometheus) command(args ...string) *exec.Cmd {
	args = slices.Concat(p.prefix, args)
	return exec.Command(args[0], args[1:]...)
}
