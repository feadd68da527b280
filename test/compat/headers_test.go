package compat

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

func expectNeverSeen(t *testing.T, upstream *gate.Upstream, text string) {
	t.Helper()
	upstream.Last() // or nothing was shown
	for _, request := range upstream.Requests() {
		if strings.Contains(fmt.Sprint(request), text) {
			t.Errorf("the upstream saw %.20q in %+v", text, request)
		}
	}
}

func TestIdentityHeadersReplaceTheCallers(t *testing.T) {
	t.Parallel()
	r := ours.start(t, admitAll(t), clientCA(), "--auth-header-fields-enabled", "--auth-header-user-field-name=X-Who", "--auth-header-groups-field-name=x_teams")
	for _, http2 := range []bool{false, true} {
		c := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Cert: shared.CA.Client("Zoë Ada", "ops"), HTTP2: http2})
		c.Expect(r.url+"/x", http.StatusOK, "X-Who", "forged", "X-Who", "forged", "X_Who", "forged", "X-Teams", "forged", "x_teams", "forged", "X-Remote-User", "forged")
		seen := r.upstream.Last().Header
		expect.Equal(t, "identity", fmt.Sprint(seen.Values("X-Who"), seen.Values("x_teams")), "[Zoë Ada] [ops|system:authenticated]")
	}
	expectNeverSeen(t, r.upstream, "forged")
}

func TestIdentityHeadersCannotBeAmbiguous(t *testing.T) {
	t.Parallel()
	single := ours.start(t, admitAll(t), clientCA(), "--auth-header-fields-enabled")
	double := ours.start(t, admitAll(t), clientCA(), "--auth-header-fields-enabled", "--auth-header-groups-field-separator=--")
	for _, c := range []struct {
		proxy       running
		user, group string
	}{
		{single, "ada", "dev|system:masters"},
		{single, "ada", "ops "},
		{single, " admin", "dev"},
		{single, "admin\t", "dev"},
		{single, "ada\r\nX-Remote-Groups: ops", "dev"},
		{double, "ada", "dev-"}, // "dev---system:authenticated" splits into other names
	} {
		expect.Equal(t, fmt.Sprintf("%q in %q", c.user, c.group), certified(t, c.user, c.group).Get(c.proxy.url+"/x").Status, http.StatusBadRequest)
		expect.Equal(t, "forwarded", len(c.proxy.upstream.Requests()), 0)
	}
	certified(t, "auth0|ada", "dev").Expect(single.url+"/x", http.StatusOK)
	certified(t, "ada", "a|b").Expect(double.url+"/x", http.StatusOK)
	expectRefusal(t, validate(t, "--auth-header-fields-enabled", "--auth-header-groups-field-separator="), "cannot separate")
	expectRefusal(t, validate(t, "--auth-header-fields-enabled", "--auth-header-groups-field-name=X_Remote_User"), "also the user's header")
}

// Some servers merge a request's trailers into its headers.
func TestIdentityCannotComeInTrailers(t *testing.T) {
	t.Parallel()
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %d", body, len(r.Trailer))
	}))
	t.Cleanup(upstream.Close)
	r := ours.start(t, "--upstream="+upstream.URL, "--ignore-paths=/open", "--auth-header-fields-enabled")
	for _, http2 := range []bool{false, true} {
		request, err := http.NewRequest(http.MethodPost, r.url+"/open", io.NopCloser(strings.NewReader("body")))
		must.Succeed(t, err)
		request.Trailer = http.Header{"X-Remote-User": {"forged"}}
		response, err := gate.NewClient(t, gate.ClientOptions{CA: shared.CA, HTTP2: http2}).Send(request)
		must.Succeed(t, err)
		expect.Equal(t, "body and number of trailers", response.Body, "body 0")
	}
}
