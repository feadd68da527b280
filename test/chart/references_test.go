package chart_test

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/must"
)

// kustomize passes over a patch whose target is missing, and the operator drops a monitor
// whose Secret is. The tests that would show either need other projects' files.
func TestFilesForOtherStacksNameObjectsOfTheChart(t *testing.T) {
	t.Parallel()
	objects := shipped(t, "kube-prometheus/rbacgate.yaml").Names()
	reference := regexp.MustCompile(`(?:\bname: |--signer-namespace=)(rbacgate-[a-z-]+)[,}\s]`)
	for _, pattern := range []string{
		"deploy/kube-prometheus/kustomization.yaml", "deploy/kube-prometheus/*/kustomization.yaml",
		"deploy/prometheus-community/*-exporters.yaml", "examples/service-name/*monitor.yaml",
	} {
		files, _ := filepath.Glob(must.Repo(t, pattern))
		var text strings.Builder
		for _, file := range files {
			text.WriteString(must.Read(t, file))
		}
		matches := reference.FindAllStringSubmatch(text.String(), -1)
		if len(matches) == 0 {
			t.Errorf("%s names nothing of ours", pattern)
		}
		for _, match := range matches {
			if !slices.ContainsFunc(objects, func(name string) bool { return strings.HasSuffix(name, "/"+match[1]) }) {
				t.Errorf("%s names %s, which the chart does not make", pattern, match[1])
			}
		}
	}
}
