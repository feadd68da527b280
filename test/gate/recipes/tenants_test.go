package recipes

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/example"
	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/prom"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

const formType = "application/x-www-form-urlencoded"

// startPrometheus returns the address of one with a series `up` in each of three namespaces, and one in none.
func startPrometheus(t *testing.T) string {
	t.Helper()
	p := prom.Start(t, fmt.Sprintf(`
global: {scrape_interval: 1s}
scrape_configs:
- job_name: pods
  static_configs:
  - {targets: [%[1]q], labels: {namespace: team-a}}
  - {targets: [%[1]q], labels: {namespace: team-b}}
  - {targets: [%[1]q], labels: {namespace: kube-system}}
  - {targets: [%[1]q]}
`, gate.NewUpstream(t, gate.UpstreamOptions{}).Address))
	p.Await("count(up) == 4")
	return strings.TrimPrefix(p.URL(), "http://")
}

// namespacesIn lists the namespace of each series in a reply of the query, series or label values API.
func namespacesIn(t *testing.T, body string) string {
	t.Helper()
	type labels struct{ Namespace string }
	var (
		query  struct{ Result []struct{ Metric labels } }
		series []labels
		found  []string
	)
	holds := func(data any) bool { return json.Unmarshal([]byte(body), &struct{ Data any }{data}) == nil }
	switch {
	case holds(&query):
		for _, sample := range query.Result {
			found = append(found, sample.Metric.Namespace)
		}
	case holds(&series):
		for _, s := range series {
			found = append(found, s.Namespace)
		}
	case !holds(&found):
		t.Fatalf("not a reply of Prometheus: %s", body)
	}
	slices.Sort(found)
	return fmt.Sprint(found)
}

// ask returns the namespaces in the reply, or the status of a refusal.
func ask(t *testing.T, c *gate.Client, method, target, contentType, body string) string {
	t.Helper()
	request, err := http.NewRequest(method, target, strings.NewReader(body))
	must.Succeed(t, err)
	if contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	response, err := c.Send(request)
	must.Succeed(t, err)
	if response.Status != http.StatusOK {
		return fmt.Sprint(response.Status)
	}
	return namespacesIn(t, response.Body)
}

func awaitPodMetrics(t *testing.T, user, namespace string) {
	t.Helper()
	awaitAllowed(t, authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{
		Verb: "get", Group: "metrics.k8s.io", Resource: "pods", Namespace: namespace,
	}})
}

func tenantQueries(t *testing.T) {
	h, prometheus, filter := shared.T(t), startPrometheus(t), freeAddress()
	pod := example.Apply(t, shared, "tenant-queries", "127.0.0.1:9095", filter, "127.0.0.1:8080", prometheus)
	labelProxy := startContainer(t, pod, "prom-label-proxy", tools.LabelProxyVersion)
	site := pod.StartGate().URL("queries")
	must.Succeed(t, labelProxy.Await(func() error {
		return gate.NewClient(t, gate.ClientOptions{}).Check("http://"+filter+"/healthz", http.StatusOK)
	}))
	account := h.ServiceAccount("team-a", "grafana", cluster.TokenOptions{})
	awaitPodMetrics(t, account.User, "team-a")
	tenant := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: account.Token})
	theirs, all := url.QueryEscape(`up{namespace="kube-system"}`), "up"

	t.Run("the gate alone does not filter", func(t *testing.T) {
		alone := example.Apply(t, shared, "rewrites", "127.0.0.1:8080", prometheus).StartGate().URL("default")
		expect.Equal(t, "series", ask(t, tenant, http.MethodGet, alone+"/api/v1/query?namespace=team-a&query="+theirs, "", ""), "[kube-system]")
		expect.Equal(t, "POST, with no rule for it", ask(t, tenant, http.MethodPost, alone+"/api/v1/query?namespace=team-a", formType, "query="+all), "403")
	})

	t.Run("the page's command", func(t *testing.T) {
		reply := follow(t, dirWithCA(t), "examples/tenant-queries/README.md", "token=", "https://app.web.svc", site)
		expect.Equal(t, "series", namespacesIn(t, reply), "[team-a]")
	})

	t.Run("by GET and by POST", func(t *testing.T) {
		now := time.Now().Unix()
		for _, c := range []struct{ target, parameters, want string }{
			{"query?namespace=team-a", "query=" + all, "[team-a]"},
			{"query?namespace=team-a", "query=" + theirs, "400"},
			{"query?namespace=team-a", "query=" + url.QueryEscape(`up{namespace=~"kube-system|team-a"} or {job="pods", __name__="up"}`), "[team-a]"},
			{"query?namespace=team-a", "query=" + all + "&query=" + theirs, "[team-a]"},
			{"query?namespace=team-a&query=" + all, "query=" + all, "[team-a]"},
			{"query?namespace=team-a&query=" + theirs, "query=" + all, "400"},
			{"query?namespace=team-a&namespace=team-a", "query=" + all, "[team-a]"},
			{"query_range?namespace=team-a", fmt.Sprintf("query=%s&start=%d&end=%d&step=1", all, now, now+2), "[team-a]"},
			{"series?namespace=team-a", "match[]=" + all + "&match[]=" + theirs, "[team-a]"},
			{"query?namespace=kube-system", "query=" + all, "403"},
			{"query?namespace=team-a&namespace=kube-system", "query=" + all, "403"},
			{"query?namespace=kube-system&namespace=team-a", "query=" + all, "403"},
			{"query?namespace=.*", "query=" + all, "403"},
			{"query?namespace=team-a|kube-system", "query=" + all, "400"},
			{"query?namespace=team-a&namespace=", "query=" + all, "400"},
			{"query?", "query=" + all, "400"},
			{"targets?namespace=team-a", "", "404"},
			{"status/config?namespace=team-a", "", "404"},
			{"admin/tsdb/delete_series?namespace=team-a", "match[]=" + all, "404"},
		} {
			target := site + "/api/v1/" + c.target
			expect.Equal(t, "GET "+c.target+"&"+c.parameters, ask(t, tenant, http.MethodGet, target+"&"+c.parameters, "", ""), c.want)
			expect.Equal(t, "POST "+c.target+" "+c.parameters, ask(t, tenant, http.MethodPost, target, formType, c.parameters), c.want)
		}
		expect.Equal(t, "label values", ask(t, tenant, http.MethodGet, site+"/api/v1/label/namespace/values?namespace=team-a", "", ""), "[team-a]")
	})

	t.Run("a namespace in the body", func(t *testing.T) {
		const multipart = "--b\r\nContent-Disposition: form-data; name=\"namespace\"\r\n\r\nkube-system\r\n--b--\r\n"
		for _, c := range []struct{ query, contentType, body string }{
			{"namespace=team-a", formType, "namespace=kube-system"},
			{"namespace=team-a", formType, "namespace=team-a&namespace=kube-system"},
			{"namespace=team-a", formType, "namespace=team-a"},
			{"", formType, "namespace=team-a"},
			{"namespace=team-a", "multipart/form-data; boundary=b", multipart},
		} {
			expect.Equal(t, fmt.Sprint(c), ask(t, tenant, http.MethodPost, site+"/api/v1/query?query=up&"+c.query, c.contentType, c.body), "400")
		}
	})

	t.Run("a caller with two namespaces", func(t *testing.T) {
		h := shared.T(t)
		both := h.Caller()
		h.Apply(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: pod-metrics}
rules: [{apiGroups: [metrics.k8s.io], resources: [pods], verbs: [get]}]`)
		for _, namespace := range []string{"team-a", "team-b"} {
			h.ServiceAccount(namespace, "grafana", cluster.TokenOptions{}) // for the namespace
			h.Kubectl("--namespace="+namespace, "create", "rolebinding", "both", "--clusterrole=pod-metrics", "--user="+both.User)
			awaitPodMetrics(t, both.User, namespace)
		}
		client := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: both.Token})
		expect.Equal(t, "series", ask(t, client, http.MethodPost, site+"/api/v1/query?namespace=team-a&namespace=team-b", formType, "query=up"), "[team-a team-b]")
	})
}
