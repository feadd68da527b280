// Package compat tests that the built binary can stand in for kube-rbac-proxy,
// against a real API server. With PEER_BIN set to a kube-rbac-proxy v0.23.1
// binary, the comparisons also run that.
package compat

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

var shared *cluster.Cluster

func TestMain(m *testing.M) { cluster.Main(m, &shared, cluster.Options{}) }

// program is one of the two proxies.
type program string

const (
	ours   program = "rbacgate"
	theirs program = "kube-rbac-proxy"
)

func programs() []program {
	if os.Getenv("PEER_BIN") == "" {
		return []program{ours}
	}
	return []program{ours, theirs}
}

// running is a proxy in front of a recording upstream.
type running struct {
	*gate.Gate
	upstream     *gate.Upstream
	address, url string
}

// launch starts the program with credentials, a port and an upstream, any of
// which args may override. It does not wait.
func (p program) launch(t *testing.T, env []string, args ...string) running {
	t.Helper()
	upstream, address := gate.NewUpstream(t, gate.UpstreamOptions{}), proc.Loopback(proc.FreePort())
	user, flags := gate.Credentials(t, shared)
	cmd := gate.Command(t, slices.Concat(flags, []string{"--secure-listen-address=" + address, "--upstream=" + upstream.URL}, args)...)
	environment := slices.Concat(cmd.Env, env)
	if p == theirs {
		cmd = exec.Command(os.Getenv("PEER_BIN"), cmd.Args[1:]...)
	}
	cmd.Env = environment
	g := gate.StartCommand(t, cmd)
	g.User = user
	return running{g, upstream, address, "https://" + address}
}

// await fails if the process ends before it listens.
func (r running) await() error {
	return r.Await(func() error {
		conn, err := net.Dial("tcp", r.address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (p program) start(t *testing.T, args ...string) running {
	t.Helper()
	r := p.launch(t, nil, args...)
	must.Succeed(t, r.await())
	return r
}

// dial returns a verified connection that will speak HTTP/1.1.
func (r running) dial(t *testing.T) net.Conn {
	t.Helper()
	conn, err := tls.Dial("tcp", r.address, &tls.Config{RootCAs: shared.CA.Pool()})
	must.Succeed(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must.Succeed(t, conn.SetDeadline(time.Now().Add(proc.Timeout)))
	return conn
}

// raw sends a request that net/http's client would tidy, and returns the status.
func (r running) raw(t *testing.T, target string, lines ...string) int {
	t.Helper()
	conn := r.dial(t)
	_, err := io.WriteString(conn, strings.Join(slices.Concat([]string{target + " HTTP/1.1", "Host: app"}, lines), "\r\n")+"\r\n\r\n")
	must.Succeed(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must.Succeed(t, err)
	_ = conn.Close()
	_ = response.Body.Close()
	return response.StatusCode
}

func client(t *testing.T, token string) *gate.Client {
	return gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Token: token})
}

// certified returns the client of a user with a certificate, which a proxy accepts with clientCA.
func certified(t *testing.T, user string, groups ...string) *gate.Client {
	return gate.NewClient(t, gate.ClientOptions{CA: shared.CA, Cert: shared.CA.Client(user, groups...)})
}

func clientCA() string { return "--client-ca-file=" + shared.CAFile }

func configFlag(t *testing.T, text string) string {
	t.Helper()
	return "--config-file=" + pki.TempFile(t, "config.yaml", text)
}

// account returns a new service account with those rights in the whole cluster.
func account(t *testing.T, rules ...rbacv1.PolicyRule) cluster.Account {
	t.Helper()
	caller := shared.T(t).Caller()
	shared.T(t).Grant(cluster.User(caller.User), rules...)
	return caller
}

func everyPath() rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{"*"}, NonResourceURLs: []string{"*"}}
}

// tenant returns a new service account that may get and create pods in those namespaces alone.
func tenant(t *testing.T, namespaces ...string) cluster.Account {
	t.Helper()
	caller := shared.T(t).Caller()
	for _, namespace := range namespaces {
		shared.T(t).ServiceAccount(namespace, "default", cluster.TokenOptions{}) // makes the namespace
		base, metadata := "/apis/rbac.authorization.k8s.io/v1/namespaces/"+namespace, map[string]string{"name": caller.Name}
		rule := rbacv1.PolicyRule{Verbs: []string{"get", "create"}, APIGroups: []string{"*"}, Resources: []string{"pods"}}
		must.Succeed(t, shared.Client.Create(t.Context(), base+"/roles", map[string]any{"metadata": metadata, "rules": []any{rule}}, nil))
		must.Succeed(t, shared.Client.Create(t.Context(), base+"/rolebindings", map[string]any{
			"metadata": metadata, "subjects": []any{cluster.User(caller.User)}, "roleRef": rbacv1.RoleRef{Kind: "Role", Name: caller.Name},
		}, nil))
		awaitRight(t, caller.User, right{Verb: "get", Resource: "pods", Namespace: namespace})
	}
	return caller
}

// send is Client.Do with a body. headers are names and values in turn.
func send(t *testing.T, c *gate.Client, method, url, body string, headers ...string) gate.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must.Succeed(t, err)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Add(pair[0], pair[1])
	}
	response, err := c.Send(request)
	must.Succeed(t, err)
	return response
}
