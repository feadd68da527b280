package main

import (
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/rbacgate/rbacgate/internal/admin/validate"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

const (
	authorization = `authorization: {resourceAttributes: {resource: pods, namespace: "{{ .Value }}"}, rewrites: {byQueryParameter: {name: ns}}}`

	policyMap = `apiVersion: v1
kind: ConfigMap
metadata: {name: policy, namespace: shop}
data:
  port: "8443"
  config.yaml: '` + authorization + `'
`
	proxyPod = `apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop}
spec:
  containers:
  - {name: app, image: registry.example/rbacgate/app}
  - name: proxy
    image: quay.io/brancz/kube-rbac-proxy:v0.21.0
    env:
    - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
    - {name: PORT, valueFrom: {configMapKeyRef: {name: policy, key: port}}}
    - {name: ADDRESS, value: "[$(IP)]:$(PORT)"}
    args:
    - --secure-listen-address=$(ADDRESS)
    - --upstream=http://127.0.0.1:8080/
    - --config-file=/etc/proxy/config.yaml
    volumeMounts:
    - {name: config, mountPath: /etc/proxy}
    - {name: tls, mountPath: /etc}
  volumes:
  - {name: config, configMap: {name: policy}}
  - {name: tls, secret: {secretName: tls}}
`
	sidecar = policyMap + "---\n" + proxyPod

	// Only a config file that was found can cause this difference.
	readConfig = "differs: rewrite-in-form"
	starts     = "1 will start, 0 will not, 0 unknown.\n<nil>"
	stops      = "0 will start, 1 will not, 0 unknown.\nnot every"
	unknown    = "0 will start, 0 will not, 1 unknown.\nthe manifests do not show"
)

// validateText returns the report, followed by the error.
func validateText(t *testing.T, manifests string) string {
	t.Helper()
	var stdout strings.Builder
	file := testkit.File(t, manifests)
	err := run(t.Context(), []string{"validate", "-f", file}, &stdout, io.Discard)
	return strings.ReplaceAll(fmt.Sprint(stdout.String(), err), file, "app.yaml")
}

// edited is the sidecar with pairs of old and new text.
func edited(t *testing.T, pairs ...string) string {
	t.Helper()
	text := sidecar
	for pair := range slices.Chunk(pairs, 2) {
		testkit.Contains(t, text, pair[0])
		text = strings.Replace(text, pair[0], pair[1], 1)
	}
	return text
}

func withArgs(t *testing.T, args ...string) string {
	t.Helper()
	return edited(t, "    volumeMounts:", "    - "+strings.Join(args, "\n    - ")+"\n    volumeMounts:")
}

func withField(t *testing.T, field string) string {
	t.Helper()
	return edited(t, "    args:", "    "+field+"\n    args:")
}

func toJSON(t *testing.T, document string) string {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(document))
	testkit.Check(t, err)
	return string(data)
}

// longList is a List as kubectl writes it, in which each object is followed by enough others to be read apart from the next.
func longList(indent string, objects ...string) string {
	filler := "kind: Note\ntext: |\n  - " + strings.Repeat("x", 300<<10) + "\n  items:\n"
	var list strings.Builder
	for _, object := range objects {
		for _, item := range []string{object, filler, filler} {
			fmt.Fprintf(&list, "%s- %s\n", indent, strings.ReplaceAll(strings.TrimSpace(item), "\n", "\n  "+indent))
		}
	}
	return "apiVersion: v1\nitems:\n# a comment\n" + list.String() + "kind: List\n"
}

func TestManifestsMayHaveTheScrapersFlagsAndAPodsOwnName(t *testing.T) {
	withName := func(args ...string) string {
		return strings.Replace(withArgs(t, args...), "    env:\n", "    env:\n    - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}\n", 1)
	}
	signer := func(secret string) string {
		return `{apiVersion: v1, kind: Pod, spec: {containers: [{name: signer, image: rbacgate, args: [signer, --namespace=a, --scraper-secret=` + secret + `]}]}}`
	}
	for manifest, want := range map[string][]string{
		withName("--service-name=$(POD).db", "--signer-namespace=gates"): {starts},
		withName("--service-name=$(UNSET).db"):                           {"--service-name", stops},
		withName("--signer-namespace=gates/rbacgate-ca"):                 {"--signer-namespace", stops},
		signer("monitoring/tls"):                                         {starts},
		signer("tls"):                                                    {"--scraper-secret", stops},
	} {
		testkit.Contains(t, validateText(t, manifest), want...)
	}
}

func TestErrorInALongListHasItsLine(t *testing.T) {
	list := longList("", policyMap, "a: b\n c: d")
	before, _, _ := strings.Cut(list, " c: d")
	line := strings.Count(before, "\n") + 1
	testkit.Contains(t, validateText(t, list), fmt.Sprintf("document 1: yaml: line %d: ", line))
}

func TestDirectoriesBelowAreReadOrNamed(t *testing.T) {
	dir := t.TempDir()
	testkit.Check(t, os.CopyFS(dir, fstest.MapFS{"base/web/app.yaml": {Data: []byte(sidecar)}, ".git/x.yaml": {Data: []byte("[")}}))
	var out strings.Builder
	err := run(t.Context(), []string{"validate", "-f", dir}, &out, &out)
	testkit.Contains(t, fmt.Sprint(out.String(), err), "base", "add -R", "found no")
	out.Reset()
	err = run(t.Context(), []string{"validate", "-R", "-f", dir}, &out, &out)
	testkit.Contains(t, fmt.Sprint(out.String(), err), starts)
}

func TestPathsGrantedToAllAreADifferenceOnlyIfReachable(t *testing.T) {
	for paths, want := range map[string]bool{"": true, "/api/v1/query": true, "/*": true, "/*/v1/*": true, "/metrics,/metrics/*": false, "/m*": false} {
		got := validateText(t, edited(t, "--config-file=/etc/proxy/config.yaml", "--allow-paths="+paths))
		if strings.Contains(got, "differs: granted-to-all") != want {
			t.Errorf("--allow-paths=%s: got\n%s", paths, got)
		}
	}
}

func TestManifestsAsSaved(t *testing.T) {
	want := validateText(t, sidecar)
	testkit.Contains(t, want, "app.yaml: Pod shop/web, container proxy: will start\n", readConfig, starts)
	crlf := strings.ReplaceAll(sidecar, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	testkit.Check(t, err)
	configMap, pod := toJSON(t, policyMap), toJSON(t, proxyPod)
	for name, text := range map[string]string{
		"CRLF and BOM":    "\ufeff" + crlf,
		"UTF-16":          utf16,
		"comments":        "# one\n---\n---\n# two\n--- # three\n" + sidecar + "...\n---\n",
		"ConfigMap last":  proxyPod + "---\n" + policyMap,
		"JSON stream":     "\ufeff" + configMap + "\n" + pod,
		"JSON array":      "[" + configMap + "," + pod + "]",
		"List":            `{"kind": "List", "items": [` + configMap + "," + pod + "]}",
		"PodList":         policyMap + "---\nkind: PodList\nitems: [" + strings.Replace(pod, `"kind":"Pod",`, "", 1) + "]",
		"JSON, then YAML": configMap + "\n---\n" + proxyPod,
		"flow YAML":       policyMap + "---\n" + strings.Replace(pod, `"kind":"Pod"`, "kind: Pod", 1),
		"a long List":     longList("", policyMap, proxyPod),
		"one indented":    strings.ReplaceAll(longList("  ", proxyPod, policyMap), "\n", "\r\n"),
		"a long PodList":  policyMap + "---\n" + strings.Replace(longList("", strings.Replace(proxyPod, "kind: Pod\n", "", 1)), "kind: List", "kind: PodList", 1),
		"a repeated key":  edited(t, "kind: Pod\n", "kind: Pod\nkind: Pod\n"),
		"another's twin":  sidecar + "---\n" + strings.NewReplacer("shop", "other", "pods", "[").Replace(policyMap),
		"init container":  edited(t, "  - name: proxy", "  initContainers:\n  - name: proxy"),
		"image by digest": edited(t, "quay.io/brancz/kube-rbac-proxy:v0.21.0", "registry.example/release@sha256:0123"),
	} {
		if got := validateText(t, text); got != want {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
}

func TestEveryWorkloadKind(t *testing.T) {
	_, spec, _ := strings.Cut(proxyPod, "spec:\n")
	spec = toJSON(t, spec)
	template := `"template": {"spec": ` + spec + `}`
	for kind, body := range map[string]string{
		"Deployment": "spec: {%s}", "StatefulSet": "spec: {%s}", "DaemonSet": "spec: {%s}", "ReplicaSet": "spec: {%s}", "Job": "spec: {%s}",
		"ReplicationController": "spec: {%s}", "CronJob": "spec: {jobTemplate: {spec: {%s}}}", "PodTemplate": "%s", "Rollout": "spec: {%s}",
	} {
		owned := edited(t, "name: web,", "name: web-1, ownerReferences: [{kind: "+kind+", name: web}],")
		want := starts
		if kind == "Rollout" {
			want = unknown
		}
		got := validateText(t, owned+"---\nkind: "+kind+"\nmetadata: {name: web, namespace: shop}\n"+fmt.Sprintf(body, template))
		testkit.Contains(t, got, kind+" shop/web, container proxy", readConfig, want)
	}
}

func TestVerdicts(t *testing.T) {
	const volume, mount = "configMap: {name: policy}}", "mountPath: /etc/proxy}"
	secret := "---\nkind: Secret\nmetadata: {name: s}\ndata: {config.yaml: " + base64.StdEncoding.EncodeToString([]byte("\ufeff"+authorization)) + "}\n"
	local := testkit.File(t, "not a certificate, a kubeconfig or a config file")
	logged := strings.Replace(withArgs(t, "--audit-log-path=/etc/audit.log"), "secret: {secretName: tls}", "emptyDir: {}", 1)
	bomb := "    - {name: A, value: xxxxxxxx}\n" + strings.Repeat("    - {name: A, value: $(A)$(A)}\n", 60)
	for _, test := range []struct {
		name, manifests string
		want            []string
	}{
		{"items", edited(t, volume, "configMap: {name: policy, items: [{key: config.yaml, path: a/b}]}}", "proxy/config.yaml", "proxy/a/b"), []string{starts, readConfig}},
		{"not an item", edited(t, volume, "configMap: {name: policy, items: [{key: config.yaml, path: b}]}}"), []string{stops, `no item of ConfigMap policy has the path "config.yaml"`}},
		{"subPath", edited(t, mount, "mountPath: /c, subPath: config.yaml}", "/etc/proxy/config.yaml", "/c"), []string{starts, readConfig}},
		{"subPathExpr", edited(t, mount, "mountPath: /c, subPathExpr: $(F).yaml}", "/etc/proxy/config.yaml", "/c", "env:", "env:\n    - {name: F, value: config}"), []string{starts, readConfig}},
		{"relative path", edited(t, "=/etc/proxy/", "=", "    args:", "    workingDir: /etc/proxy\n    args:"), []string{starts, readConfig}},
		{"Secret", edited(t, volume, "secret: {secretName: s}}") + secret, []string{starts, readConfig}},
		{"projected", edited(t, volume, "projected: {sources: [{secret: {name: s}}, {configMap: {name: policy, items: [{key: port, path: p}]}}]}}") + secret, []string{starts, readConfig}},
		{"no such key", edited(t, "proxy/config.yaml", "proxy/config.yml"), []string{stops, `ConfigMap policy has no key "config.yml"`}},
		{"no ConfigMap", edited(t, volume, "configMap: {name: other}}"), []string{unknown, "ConfigMap other is not among the manifests"}},
		{"hostPath", edited(t, volume, "hostPath: {path: /x}}"), []string{unknown, "volume config is not a ConfigMap"}},
		{"bad config", edited(t, "resource: pods", "resource: pods, subResources: log"), []string{stops, "/etc/proxy/config.yaml:1:", "differs: strict-file"}},

		{"mounted files", withArgs(t, "--tls-cert-file=/etc/a", "--tls-private-key-file=/etc/b", "--client-ca-file=/etc/c", "--kubeconfig=/etc/d", "--upstream-ca-file=/etc/e",
			"--upstream-client-cert-file=/etc/f", "--upstream-client-key-file=/etc/f"), []string{starts, "not read: /etc/a, /etc/b, /etc/c, /etc/d, /etc/e, /etc/f\n"}},
		{"files of this machine", strings.Replace(withArgs(t, "--client-ca-file="+local, "--kubeconfig="+local), "mountPath: /etc}", "mountPath: /}", 1), []string{starts}},
		{"config of this machine", edited(t, "/etc/proxy/config.yaml", testkit.File(t, authorization)), []string{stops, "no volume is mounted there"}},
		{"unmounted file", withArgs(t, "--client-ca-file=/etcetera/ca.crt"), []string{stops, "/etcetera/ca.crt: no volume is mounted there"}},
		{"the token's CA", withArgs(t, "--client-ca-file=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"), []string{starts}},
		{"audit log", withArgs(t, "--audit-log-path=-"), []string{starts}},
		{"audit log in the image", withArgs(t, "--audit-log-path=/var/log/audit.log"), []string{stops, "no writable volume"}},
		{"audit log in a Secret", withArgs(t, "--audit-log-path=/etc/audit.log"), []string{stops, "no writable volume"}},
		{"audit log in an emptyDir", logged, []string{starts}},
		{"audit log, read only", strings.Replace(logged, "mountPath: /etc}", "mountPath: /etc, readOnly: true}", 1), []string{stops, "no writable volume"}},
		{"audit log on a read-only claim", strings.Replace(logged, "emptyDir: {}", "persistentVolumeClaim: {claimName: a, readOnly: true}", 1), []string{stops, "no writable volume"}},
		{"audit log in the downward API", strings.Replace(logged, "emptyDir: {}", "downwardAPI: {}", 1), []string{stops, "no writable volume"}},
		{"mount of no volume", strings.Replace(withArgs(t, "--client-ca-file=/etc/a"), "name: tls", "name: tsl", 1), []string{stops, "no volume is mounted there"}},
		{"no token", edited(t, "spec:", "spec:\n  automountServiceAccountToken: false"), []string{stops, "no credential"}},

		{"envFrom", edited(t, "$(PORT)", "$(P_port)", "    args:", "    envFrom: [{prefix: P_, configMapRef: {name: policy}}]\n    args:"), []string{starts}},
		{"unseen envFrom", edited(t, "$(PORT)", "$(X)", "    args:", "    envFrom: [{secretRef: {name: s}}]\n    args:"), []string{unknown, "$(X): the manifests do not give"}},
		{"an upstream's port in a Secret", edited(t, "configMapKeyRef", "secretKeyRef", "]:$(PORT)", "]:1", ":8080", ":$(PORT)"), []string{unknown, "$(PORT): the manifests do not give"}},
		{"an upstream only on IPv4", edited(t, "127.0.0.1", "$(IP)"), []string{unknown, "on IPv6 clusters it will not start: --upstream"}},
		{"variable in a Secret", edited(t, "configMapKeyRef", "secretKeyRef"), []string{unknown, "$(PORT): the manifests do not give"}},
		{"and a real mistake", edited(t, "configMapKeyRef", "secretKeyRef", "http://127", "127"), []string{stops, "differs: strict-flags"}},
		{"undefined variable", edited(t, "name: IP,", "name: POD_IP,"), []string{stops, "nothing expands $(IP)"}},
		{"escaped variable", edited(t, "$(IP)", "$$(IP)"), []string{stops, "nothing expands $(IP)"}},
		{"variables that double", edited(t, "    args:", bomb+"    args:"), []string{stops, "more than 1 MiB"}},

		{"OpenShift's path", withField(t, "command: [/usr/bin/kube-rbac-proxy, --v=2]"), []string{starts}},
		{"flag in command", withField(t, "command: [kube-rbac-proxy, --upstraem=x]"), []string{stops, "did you mean --upstream?"}},
		{"shell", withField(t, "command: [/bin/bash, -c]"), []string{stops, "no shell"}},
		{"exec probe", withField(t, "livenessProbe: {exec: {command: [curl]}}"), []string{stops, `livenessProbe="curl"`}},
		{"preStop", withField(t, "lifecycle: {preStop: {exec: {command: [sleep, '5']}}}"), []string{starts, "use preStop.sleep"}},
		{"number in args", withArgs(t, "--v", "2"), []string{stops, "need quotes"}},
		{"version", withArgs(t, "--version"), []string{stops, "only print"}},
		{"Deckhouse", edited(t, "name: IP,", "name: KUBE_RBAC_PROXY_CONFIG,", "$(IP)", "::"), []string{stops, "Deckhouse"}},
		{"another command", "kind: Pod\nspec: {containers: [{image: rbacgate, args: [install]}]}", []string{unknown, "rbacgate install"}},
		{"the signer's probe", "kind: Pod\nspec: {containers: [{image: rbacgate, args: [signer, --namespace=a], livenessProbe: {exec: {command: [sh]}}}]}", []string{stops, "no shell"}},
		{"patch of the image", "spec: {containers: [{name: kube-rbac-proxy, image: x}]}", []string{unknown, "this is a patch"}},
		{"no image", edited(t, "    image: quay.io/brancz/kube-rbac-proxy:v0.21.0\n", ""), []string{unknown, "the container has no image"}},
		{"a key in the wrong case", edited(t, "volumeMounts:", "VolumeMounts:"), []string{stops, `unknown field "containers[1].VolumeMounts"`}},
		{"a newer field", withField(t, "fromTheFuture: true"), []string{starts, `warning: the pod: unknown field "containers[1].fromTheFuture"`}},
		{"a mistake before the gate", edited(t, "name: app,", "name: app, resources: {limits: {cpu: lots}},"), []string{stops, "quantities must match"}},
		{"the signer's kubeconfig", "kind: Pod\nspec: {containers: [{image: rbacgate, args: [signer, --namespace=a, --kubeconfig=/k]}]}", []string{stops, "/k: no volume is mounted there"}},
		{"the approver's token", "kind: Pod\nspec: {automountServiceAccountToken: false, containers: [{image: rbacgate, args: [approver]}]}", []string{stops, "no credential"}},
		{"only on IPv4", edited(t, "[$(IP)]", "$(IP)"), []string{unknown, "on IPv6 clusters it will not start: --secure-listen-address"}},
		{"only with one address", edited(t, "status.podIP", "status.podIPs"), []string{unknown, "on dual-stack clusters it will not start"}},
		{"text stays text", edited(t, "name: proxy", `name: "a\n\e[2J"`), []string{starts, "container a\ufffd\ufffd[2J: will"}},

		{"prom-label-proxy", "kind: Pod\nspec: {containers: [{image: p, args: [--insecure-listen-address=:1, --upstream=http://a]}]}", []string{"found no"}},
		{"no gate", policyMap, []string{"found no kube-rbac-proxy or rbacgate container; objects read: 1"}},
		{"not YAML", policyMap + "---\na: [", []string{"1 problem", `-f="app.yaml": document 2: yaml: line 1`}},
		{"many aliases", "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 64) + "]", []string{"64 MiB with what their aliases repeat"}},
		{"aliases after JSON", "{}\n{}\n---\na: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 8) + "]", []string{"document 2: it is larger than 8 MiB with what its aliases"}},
		{"an alias in itself", "a: &a [*a]", []string{"not valid YAML"}},
		{"not an object", "Error from server", []string{"not a Kubernetes object"}},
		{"too large", strings.Repeat("{}"+strings.Repeat(" ", 1<<20)+"\n", validate.MaxSize>>20), []string{"larger than 64 MiB"}},
		{"too large an object", strings.Repeat("#", validate.MaxObjectSize+1), []string{"larger than 8 MiB"}},
		{"too large an item", `{"items": [{"a": "` + strings.Repeat("#", validate.MaxObjectSize+1<<20) + `"}]}`, []string{"larger than 8 MiB"}},
		{"JSON that breaks off", `{"items": [` + toJSON(t, proxyPod), []string{"document 1: ", "unexpected"}},
	} {
		t.Run(test.name, func(t *testing.T) { testkit.Contains(t, validateText(t, test.manifests), test.want...) })
	}
}

func TestErrorsQuoteNoValue(t *testing.T) {
	for _, line := range []string{"a: *hunter2", "a: {{hunter2}}", "~: hunter2", `a: !!int "\e[2J\nhunter2"`, "--- hunter2"} {
		if got := validateText(t, "kind: Secret\n"+line+"\n"); strings.Contains(got, "hunter2") || !strings.Contains(got, "document 1: ") {
			t.Errorf("%s: got %q", line, got)
		}
	}
}

func TestEveryDocumentedDifferenceIsReported(t *testing.T) {
	names := func(text, pattern string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, strings.Split(match[1], ", ")...)
		}
		return found
	}
	const reported = `(?:differs: |any gate:\n  )([a-z0-9, -]+)`
	plain := validateText(t, edited(t, "    - --config-file=/etc/proxy/config.yaml", "    - --allow-paths=/metrics"))
	if got := names(plain, `differs: ([a-z-]+)`); !slices.Equal(got, []string{"cache-lifetimes", "ecdsa-self-signed", "aead-suites"}) {
		t.Errorf("a plain sidecar is touched by %v", got)
	}

	all := names(plain, reported)
	for _, manifests := range []string{
		withArgs(t, "--allow-paths=/a", "--ignore-paths=/b", "--auth-header-fields-enabled", "--oidc-issuer=https://a", "--oidc-clientID=a",
			"--client-ca-file=/etc/a", "--tls-cert-file=/etc/a", "--tls-private-key-file=/etc/a"),
		edited(t, ".Value", ".Value | lower", "resource: pods", "verb: get, resource: pods", "http://127", "127", "env:", "env:\n    - {name: HTTP_PROXY}"),
		edited(t, authorization, "authorization: {static: [{user: {groups: [a]}, path: /a}]}", "quay.io/brancz/", "registry.example/openshift4/ose-"),
	} {
		all = append(all, names(validateText(t, manifests), reported)...)
	}
	_, tables, _ := strings.Cut(readDoc(t, "configuration.md")+readDoc(t, "migrating.md"), "\n## Differences from kube-rbac-proxy\n")
	documented := names(tables, "(?m)^\\| `([a-z][a-z0-9-]+)` \\|")
	for _, name := range slices.Concat(all, documented) {
		if !slices.Contains(all, name) || !slices.Contains(documented, name) {
			t.Errorf("%s needs both a row in docs/configuration.md and a place in internal/admin/validate/differences.go", name)
		}
	}
}

func TestMigratingPageExample(t *testing.T) {
	match := regexp.MustCompile(`(?s)\$ rbacgate validate -f (\S+)\n(.*?)\.\.\.\n`).FindStringSubmatch(readDoc(t, "migrating.md"))
	t.Chdir("../..")
	var stdout strings.Builder
	testkit.Check(t, run(t.Context(), []string{"validate", "-f", match[1]}, &stdout, io.Discard))
	testkit.Contains(t, stdout.String(), match[2])
}
