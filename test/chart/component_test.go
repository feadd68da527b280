package chart_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/chart"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

const onLoopback = "signer: {allowedCIDRs: [127.0.0.0/8]}\n"

// verifying returns a client that trusts the CAs in bundle, and those of options.
func verifying(t *testing.T, bundle string, options gate.ClientOptions) *gate.Client {
	t.Helper()
	client := gate.NewClient(t, options)
	if !client.Transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(bundle)) {
		t.Fatalf("no certificate in %q", bundle)
	}
	return client
}

func TestGrantPerComponent(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{Scheduler: true})
	h, port := c.T(t), proc.FreePort()
	gate.NewUpstream(t, gate.UpstreamOptions{Address: proc.Loopback(port)})
	values := chart.Own + onLoopback + fmt.Sprintf("endpoints: [{name: app, port: %d, path: /v1/metrics}]\n", port)
	// An install that had the default before: a binding's role can never change.
	chart.Install(t, c, values)
	scraper := h.ServiceAccount(chart.Namespace, "rbacgate-scraper", cluster.TokenOptions{})
	gate.NewClient(t, gate.ClientOptions{CA: c.CA, Token: scraper.Token}).Expect(c.URL+"/metrics/slis", http.StatusOK)

	release := chart.Install(t, c, values+`
authorizeBy: component
presets: {kube-controller-manager: {enabled: false}}
monitoring: {readers: [{namespace: team, name: reader}]}`)
	release.AddNode("cp", "127.0.0.2", true)
	release.StartSigner()
	g := release.StartGate(controlPlane, "cp", "127.0.0.2")
	h.Apply(chart.Documented(t, "monitoring.md", "# The scheduler alone"))
	team, byPath := h.ServiceAccount("team", "prometheus", cluster.TokenOptions{}), h.Caller("/metrics", "/metrics/*")

	urls := map[string]string{
		"scheduler":           g.URL("kube-scheduler") + "/metrics",
		"scheduler-resources": g.URL("kube-scheduler") + "/metrics/resources",
		"etcd":                g.URL("etcd") + "/metrics",
		"endpoint":            g.URL(fmt.Sprint("local-", port)) + "/v1/metrics",
		"gate-on-preset":      g.URL("kube-scheduler") + "/metrics/rbacgate",
		"gate":                g.URL("proxy-endpoints") + "/metrics",
		"apiserver":           c.URL + "/metrics",
	}
	const gates = "scheduler scheduler-resources etcd endpoint gate-on-preset gate"
	anonymous := verifying(t, release.Bundle(), gate.ClientOptions{})
	anonymous.Await(g.URL("proxy-endpoints")+"/readyz", http.StatusOK)
	for account, allowed := range map[cluster.Account]string{
		team:    "scheduler scheduler-resources",
		scraper: gates,
		byPath:  "apiserver",
		h.ServiceAccount("team", "reader", cluster.TokenOptions{}): gates + " apiserver",
	} {
		client := verifying(t, release.Bundle(), gate.ClientOptions{CA: c.CA, Token: account.Token})
		for name, url := range urls {
			want := http.StatusForbidden
			if strings.Contains(" "+allowed+" ", " "+name+" ") {
				want = http.StatusOK
			}
			if err := client.Check(url, want); err != nil {
				t.Errorf("%s, %s: %v", account.Name, name, err)
			}
		}
	}
	page := verifying(t, release.Bundle(), gate.ClientOptions{Token: team.Token}).Expect(urls["scheduler"], http.StatusOK).Body
	if !strings.Contains(page, "scheduler_pending_pods") {
		t.Errorf("not the scheduler's page: %.300s", page)
	}
	anonymous.Expect(g.URL("etcd")+"/readyz", http.StatusOK)

	rights := func(account cluster.Account) []string {
		return h.Rights(h.Connect(cluster.Credential{Token: account.Token}))
	}
	if got := without(rights(scraper), rights(h.Caller())); fmt.Sprint(got) != "[get components/metrics.rbacgate.internal]" {
		t.Errorf("beyond what every account may, the scraper may %q", got)
	}
}
