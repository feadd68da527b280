package prometheus

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/prom"
)

func TestNoRightsOpenNeitherPrometheusNorAnExporter(t *testing.T) {
	c := cluster.New(t, cluster.Options{})
	// An exporter that serves nothing but client_golang's handler answers on every path.
	exporter := gate.NewUpstream(t, gate.UpstreamOptions{Handler: promhttp.Handler().ServeHTTP}).URL
	const query = "/api/v1/query?query=42"
	prometheus := prom.Start(t, "{}").URL()
	powerless := gate.NewClient(t, gate.ClientOptions{CA: c.CA, Token: c.T(t).Caller().Token})
	granted := gate.NewClient(t, gate.ClientOptions{CA: c.CA, Token: c.T(t).Caller("/api/v1/query", "/version").Token})
	for _, test := range []struct {
		flags      []string
		path, data string
	}{
		{[]string{"--upstream=" + prometheus}, query, `"42"`},
		{[]string{"--upstream=" + prometheus, "--allow-paths=/api/v1/query"}, query, `"42"`},
		{[]string{"--upstream=" + exporter}, "/version", "go_goroutines"},
	} {
		url := gate.Serve(t, c, append(test.flags, "--secure-listen-address=127.0.0.1:0")...).URL("default") + test.path
		if body := granted.Expect(url, 200).Body; !strings.Contains(body, test.data) {
			t.Errorf("%s: with permission, got %.200s", test.flags, body)
		}
		powerless.Expect(url, 403)
	}
}
