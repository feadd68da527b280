package gate_test

import (
	"crypto/tls"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
)

// acceptedCurves offers each key exchange alone.
func acceptedCurves(t *testing.T, address string, version uint16) (accepted []tls.CurveID) {
	t.Helper()
	curves := []tls.CurveID{tls.CurveP256, tls.CurveP384, tls.X25519}
	if version == tls.VersionTLS13 {
		curves = append(curves, tls.X25519MLKEM768)
	}
	for _, curve := range curves {
		conn, err := tls.Dial("tcp", address, &tls.Config{RootCAs: shared.CA.Pool(), MinVersion: version, MaxVersion: version, CurvePreferences: []tls.CurveID{curve}})
		if err == nil {
			accepted = append(accepted, conn.ConnectionState().CurveID)
			_ = conn.Close()
		} else if !strings.Contains(err.Error(), "remote error") {
			t.Fatalf("the handshake failed, but not by the gate's refusal: %v", err)
		}
	}
	return accepted
}

func TestCurvePreferences(t *testing.T) {
	t.Parallel()
	s := serve(t, "--tls-curve-preferences=4588,24")
	for version, want := range map[uint16][]tls.CurveID{tls.VersionTLS12: {tls.CurveP384}, tls.VersionTLS13: {tls.CurveP384, tls.X25519MLKEM768}} {
		if got := acceptedCurves(t, s.Address("default"), version); !slices.Equal(got, want) {
			t.Errorf("%s: accepted %v, want %v", tls.VersionName(version), got, want)
		}
	}
	if got := acceptedCurves(t, serve(t).Address("default"), tls.VersionTLS13); slices.Contains(got, tls.X25519) == gate.FIPS() || len(got) < 3 {
		t.Errorf("by default, accepted %v", got)
	}
	// 65559 is 23 if cut to 16 bits.
	for list, want := range map[string]string{"23,22": "not a key exchange", "0": "not a key exchange", "65559": "not a key exchange", "23,23": "twice"} {
		expectProblems(t, []string{"--secure-listen-address=127.0.0.1:0", "--upstream=" + s.upstream.URL, "--tls-curve-preferences=" + list}, want)
	}
}

// `make test-fips` runs the other tests in this mode too.
func TestFIPS140Mode(t *testing.T) {
	t.Parallel()
	_, flags := gate.Credentials(t, shared)
	flags = append(flags, "--secure-listen-address=127.0.0.1:0", "--upstream="+gate.NewUpstream(t, gate.UpstreamOptions{}).URL)
	token := shared.T(t).Caller("/metrics").Token
	for _, mode := range []string{"on", "only"} {
		cmd := gate.Command(t, flags...)
		cmd.Env = append(cmd.Env, "GODEBUG=fips140="+mode)
		g := gate.StartCommand(t, cmd)
		g.WaitLog("msg=starting", "fips140=true")
		withToken(t, token).Expect(g.URL("default")+"/metrics", 200)
		if got := acceptedCurves(t, g.Address("default"), tls.VersionTLS12); !slices.Equal(got, []tls.CurveID{tls.CurveP256, tls.CurveP384}) {
			t.Errorf("%s: accepted %v", mode, got)
		}
	}

	cmd := gate.Command(t, append([]string{"validate", "--tls-curve-preferences=29"}, flags...)...)
	cmd.Env = append(cmd.Env, "GODEBUG=fips140=on")
	expect.Contains(t, gate.RunCommand(t, cmd).Stderr, "1 problem", "no client could connect")
}
