package release

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// Between them, these set every value of the last release's chart.
const (
	clusterValues = "testdata/values.yaml"
	ownValues     = "testdata/values-own.yaml"
)

// leaves returns a values file's values by dotted key, with a list's first item for the list.
func leaves(t *testing.T, file string) map[string]any {
	t.Helper()
	var values map[string]any
	must.Succeed(t, yaml.Unmarshal([]byte(must.Read(t, file)), &values))
	found := map[string]any{}
	var add func(key string, value any)
	add = func(key string, value any) {
		if list, _ := value.([]any); len(list) > 0 {
			value = list[0]
		}
		children, _ := value.(map[string]any)
		if len(children) == 0 {
			found[key[1:]] = value
		}
		for name, child := range children {
			add(key+"."+name, child)
		}
	}
	add("", values)
	return found
}

// brokenValues lists the values of a file that the chart in dir refuses or ignores.
func brokenValues(t *testing.T, dir, file string) (broken []string) {
	t.Helper()
	render := func(flags ...string) string {
		result := chart.Helm(t, append([]string{"template", "rbacgate", dir, "--namespace=" + chart.Namespace, "--values=" + file}, flags...)...)
		if result.ExitCode != 0 {
			broken = append(broken, fmt.Sprint(flags, " refused: ", result.Stderr))
		}
		return result.Stdout
	}
	all := render()
	if all == "" {
		return broken
	}
	for key, value := range leaves(t, file) {
		var works bool
		switch {
		case key == "monitoring.services.enabled": // the monitors bring the Services too
			const noMonitors = "--set=monitoring.serviceMonitors.enabled=false"
			works = render(noMonitors, "--set="+key+"=false") != render(noMonitors)
		case key == "certificates.authority":
			works = strings.Contains(all, "name: rbacgate-signer") == (value == "own")
		case key == "authorizeBy":
			works = render("--set=authorizeBy=path") != all
		case value == true:
			works = render("--set="+key+"=false") != all
		default:
			works = strings.Contains(all, fmt.Sprint(value))
		}
		if !works {
			broken = append(broken, key+" has no effect")
		}
	}
	return broken
}

func TestChartValues(t *testing.T) {
	t.Parallel()
	current := chart.Path(t, "chart")
	expectKept(t, append(brokenValues(t, current, clusterValues), brokenValues(t, current, ownValues)...))

	damaged := copyOf(t, current)
	templates, err := filepath.Glob(filepath.Join(damaged, "templates", "*.*"))
	must.Succeed(t, err)
	ignore := strings.NewReplacer(".Values.image.pullPolicy", `.Release.Name`, ".Values.createNamespace", ".Release.Name")
	for _, file := range templates {
		must.Write(t, filepath.Join("", file), ignore.Replace(must.Read(t, file)))
	}
	expectNoticed(t, brokenValues(t, damaged, clusterValues), "image.pullPolicy", "createNamespace")
	must.Write(t, filepath.Join(damaged, "values.schema.json"), strings.ReplaceAll(must.Read(t, damaged, "values.schema.json"), "servingDNSName", "dnsName"))
	expectNoticed(t, brokenValues(t, damaged, clusterValues), "servingDNSName")
}

func TestEveryReleasedChartValueIsTried(t *testing.T) {
	t.Parallel()
	tried := slices.AppendSeq(slices.Collect(maps.Keys(leaves(t, clusterValues))), maps.Keys(leaves(t, ownValues)))
	for key := range leaves(t, filepath.Join(tools.ReleaseSource(t), "deploy/chart/values.yaml")) {
		if !slices.ContainsFunc(tried, func(other string) bool { return strings.HasPrefix(other+".", key+".") }) {
			t.Errorf("neither %s nor %s has %s", clusterValues, ownValues, key)
		}
	}
}

// `helm upgrade --reuse-values` puts the old chart's defaults in place of the new one's.
func TestChartRendersWithOnlyTheReleasesDefaults(t *testing.T) {
	t.Parallel()
	dir := copyOf(t, chart.Path(t, "chart"))
	must.Write(t, filepath.Join(dir, "values.yaml"), must.Read(t, tools.ReleaseSource(t), "deploy/chart/values.yaml"))
	for _, flags := range [][]string{nil, {"--values=" + clusterValues}, {"--values=" + ownValues}} {
		objects := func(dir string) []string {
			return chart.Parse(t, chart.Helm(t, append([]string{"template", "rbacgate", dir, "--namespace=" + chart.Namespace}, flags...)...)).Names()
		}
		expectKept(t, lost(objects(filepath.Join(tools.ReleaseSource(t), "deploy/chart")), objects(dir)))
	}
}

func TestPlainManifestsKeepTheirObjects(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"own-ca.yaml", "signer.yaml", "monitors.yaml", "daemonset.yaml", "static-pods.yaml"} {
		objects := func(root string) []string {
			return chart.Parse(t, gate.Result{Stdout: must.Read(t, root, "deploy", name)}).Names()
		}
		expectKept(t, lost(objects(tools.ReleaseSource(t)), objects(must.Repo(t))))
	}
}
