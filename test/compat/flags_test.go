package compat

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// theirFlags are those of v0.23.1, with the types that its help shows.
const theirFlags = `allow-paths:strings auth-header-fields-enabled: auth-header-groups-field-name:string
auth-header-groups-field-separator:string auth-header-user-field-name:string auth-token-audiences:strings
client-ca-file:string config-file:string http2-disable: http2-max-concurrent-streams:uint32 http2-max-size:uint32
ignore-paths:strings insecure-listen-address:string kube-api-burst:int kube-api-qps:float32 kubeconfig:string
oidc-ca-file:string oidc-clientID:string oidc-groups-claim:string oidc-groups-prefix:string oidc-issuer:string
oidc-sign-alg:stringArray oidc-username-claim:string oidc-username-prefix:string proxy-endpoints-port:int
secure-listen-address:string tls-cert-file:string tls-cipher-suites:strings tls-curve-preferences:int32Slice
tls-min-version:string tls-private-key-file:string tls-reload-interval:duration upstream:string upstream-ca-file:string
upstream-client-cert-file:string upstream-client-key-file:string upstream-force-h2c:`

func TestEveryFlagHasTheSameType(t *testing.T) {
	t.Parallel()
	for _, p := range programs() {
		cmd := gate.Command(t, "--help")
		if p == theirs {
			cmd = exec.Command(os.Getenv("PEER_BIN"), "--help")
		}
		types := map[string]string{}
		for _, match := range regexp.MustCompile(`(?m)^ {6}--([\w-]+)\S* (\w*)`).FindAllStringSubmatch(gate.RunCommand(t, cmd).Stdout, -1) {
			types[match[1]] = match[1] + ":" + match[2]
		}
		for want := range strings.FieldsSeq(theirFlags) {
			name, _, _ := strings.Cut(want, ":")
			expect.Equal(t, string(p)+" --"+name, types[name], want)
		}
		if p == theirs {
			expect.Equal(t, "its flags, with --version", len(types), 38)
		}
	}
}

func TestAllFlagsTogether(t *testing.T) {
	t.Parallel()
	i, insecure, endpoints := newIssuer(t), proc.Loopback(proc.FreePort()), proc.FreePort()
	certFile, keyFile := shared.CA.Client("proxy").Files(t)
	r := ours.start(t, i.flags(
		"--oidc-username-claim=sub", "--oidc-username-prefix=u:", "--oidc-groups-claim=roles", "--oidc-groups-prefix=g:",
		"--insecure-listen-address="+insecure, fmt.Sprint("--proxy-endpoints-port=", endpoints),
		"--upstream-ca-file="+shared.CAFile, "--upstream-client-cert-file="+certFile, "--upstream-client-key-file="+keyFile, "--upstream-force-h2c",
		admitAll(t), "--allow-paths=/x,/y", "--ignore-paths=/open", clientCA(), "--auth-token-audiences=a,b",
		"--auth-header-fields-enabled=true", "--auth-header-user-field-name=who", "--auth-header-groups-field-name=teams", "--auth-header-groups-field-separator=,",
		"--tls-min-version=VersionTLS12", "--tls-cipher-suites=TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305,TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", "--tls-reload-interval=1m",
		"--http2-disable", "--http2-max-concurrent-streams=7", "--http2-max-size=65536", "--kube-api-qps=2.5", "--kube-api-burst=20",
	)...)
	r.Address("proxy-endpoints")
	c := client(t, i.token(claims{"roles": []string{"a", "b"}}))
	c.Transport.Protocols.SetHTTP2(true)
	c.Transport.TLSClientConfig.MaxVersion = tls.VersionTLS12
	response := c.Expect(r.url+"/x", http.StatusOK)
	expect.Equal(t, "protocol", response.Proto, "HTTP/1.1")
	expect.Equal(t, "suite", response.TLS.CipherSuite, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384)
	seen := r.upstream.Last()
	expect.Equal(t, "upstream saw", seen.Proto+" "+seen.Header.Get("Who")+" "+seen.Header.Get("Teams"), "HTTP/2.0 u:1815 g:a,g:b")
	c.Expect("http://"+insecure+"/x", http.StatusOK)
	client(t, "").Expect("http://"+insecure+"/x", http.StatusUnauthorized)
	r.WaitLog("--insecure-listen-address", "without TLS")
	client(t, "").Expect("https://"+proc.Loopback(endpoints)+"/healthz", http.StatusOK)
}

func TestHTTP2FlagsReachTheClient(t *testing.T) {
	t.Parallel()
	for _, p := range programs() {
		r := p.start(t, "--http2-max-concurrent-streams=7", "--http2-max-size=70000")
		conn, err := tls.Dial("tcp", r.address, &tls.Config{RootCAs: shared.CA.Pool(), NextProtos: []string{"h2"}})
		must.Succeed(t, err)
		must.Succeed(t, conn.SetDeadline(time.Now().Add(proc.Timeout)))
		_, err = conn.Write([]byte(http2.ClientPreface))
		must.Succeed(t, err)
		framer := http2.NewFramer(conn, conn)
		must.Succeed(t, framer.WriteSettings())
		frame, err := framer.ReadFrame()
		must.Succeed(t, err)
		for id, want := range map[http2.SettingID]uint32{http2.SettingMaxConcurrentStreams: 7, http2.SettingMaxFrameSize: 70000, http2.SettingInitialWindowSize: 70000} {
			got, _ := frame.(*http2.SettingsFrame).Value(id)
			expect.Equal(t, string(p)+" "+id.String(), got, want)
		}
		_ = conn.Close()
	}
}

func TestKubeAPIQPSPacesReviews(t *testing.T) {
	t.Parallel()
	r, c := ours.start(t, "--kube-api-qps=10", "--kube-api-burst=1"), client(t, account(t, everyPath()).Token)
	started := time.Now()
	for i := range 8 {
		c.Expect(fmt.Sprint(r.url, "/", i), http.StatusOK)
	}
	if took := time.Since(started); took < 600*time.Millisecond {
		t.Errorf("8 SubjectAccessReviews at 10 a second took only %s", took)
	}
}
