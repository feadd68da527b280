package main

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"strconv"
	"strings"

	"github.com/rbacgate/rbacgate/internal/admin/shell"
)

func (d *demo) showRequests(ctx context.Context) error {
	for _, request := range []struct{ title, account, path, status string }{
		{"No credential", "", "/metrics", "401"},
		{"A service account without the permission", "no-rights", "/metrics", "403"},
		{"A service account with it", "prometheus", "/metrics", "200"},
		{"A health probe, which needs no credential", "", "/healthz", "200"},
	} {
		command := d.curlCommand(request.account, request.path)
		status, body, err := curl(ctx, command)
		if err != nil {
			return err
		}
		d.say("\n%s:\n\n  %s\n\n%s", request.title, command, indent("HTTP "+status+"\n"+excerpt(body)))
		if status != request.status {
			return fmt.Errorf("that should have been %s; the gate's log:\n%s", request.status, d.gateLog())
		}
	}
	return nil
}

func (d *demo) url(path string) string {
	return "https://" + net.JoinHostPort(nodeIP, strconv.Itoa(d.cluster.Ports.Scheduler)) + path
}

// curlCommand returns a line for a shell. What the demo prints is what it runs.
func (d *demo) curlCommand(account, path string) string {
	command := "curl --cacert " + shell.Join(d.cluster.CAFile)
	if account != "" {
		command += ` -H "Authorization: Bearer $(cat ` + shell.Join(d.file(account+".token")) + `)"`
	}
	return command + " " + d.url(path)
}

func curl(ctx context.Context, command string) (status, body string, err error) {
	cmd := exec.CommandContext(ctx, "sh", "-c", "exec "+command+" --silent --show-error --max-time 30 --noproxy '*' --write-out '%{http_code}'")
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", "", fmt.Errorf("%s: %w: %s", command, err, output)
	}
	end := len(output) - len("200")
	return string(output[end:]), string(output[:end]), nil
}

// excerpt shortens the scheduler's page to a few of its own series.
func excerpt(body string) string {
	series := regexp.MustCompile(`(?m)^scheduler_pending_pods.*\n`).FindAllString(body, -1)
	if series == nil {
		return body
	}
	return fmt.Sprintf("%s... and %d more lines", strings.Join(series, ""), strings.Count(body, "\n")-len(series))
}

func indent(text string) string {
	return "  " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n  ")
}
