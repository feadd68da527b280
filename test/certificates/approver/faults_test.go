package approver

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

type meddler gate.Meddler

// kubeconfig leads through the meddler to the shared cluster, as an administrator.
func (m meddler) kubeconfig(t *testing.T) string {
	t.Helper()
	return gate.Meddler(m).Kubeconfig(t, shared, shared.Config)
}

func isNodeWatch(r *http.Request) bool { return r.URL.Path == nodesPath && r.URL.Query().Has("watch") }

func TestApprovalCannotLandOnAReplacedRequest(t *testing.T) {
	t.Parallel()
	var first sync.Once
	judged, replaced := make(chan struct{}), make(chan struct{})
	signers, n := newSigners(), worker(t, shared)
	signers.start(t, meddler(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPatch {
			first.Do(func() {
				close(judged)
				select {
				case <-replaced:
				case <-t.Context().Done():
				}
			})
		}
		next.ServeHTTP(w, r)
	}).kubeconfig(t))

	right := n.ask(n.client().to(signers.client))
	<-judged
	must.Succeed(t, shared.Client.Delete(t.Context(), right.path()))
	wrong := n.client().to(signers.client).with(subject("kubernetes-admin", "kubeadm:cluster-admins"))
	wrong.name = right.created.Name
	made := n.ask(wrong)
	close(replaced)
	made.expect("Denied: rule subject")
}

// laggingWriter holds back a watch's events while lag is locked.
type laggingWriter struct {
	http.ResponseWriter
	lag *sync.Mutex
}

func (w laggingWriter) Write(data []byte) (int, error) {
	w.lag.Lock()
	defer w.lag.Unlock()
	return w.ResponseWriter.Write(data)
}

func (w laggingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestNoApprovalRestsOnALaggingWatch(t *testing.T) {
	t.Parallel()
	signers := newSigners()
	liar, removed, moved := worker(t, shared), worker(t, shared), worker(t, shared, "10.0.20.8").promote()
	var lag sync.Mutex
	var looks atomic.Int32
	signers.start(t, meddler(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if isNodeWatch(r) {
			w = laggingWriter{w, &lag}
		} else if r.URL.Path == nodesPath+"/"+liar.name {
			looks.Add(1)
		}
		next.ServeHTTP(w, r)
	}).kubeconfig(t), "--allowed-cidrs=10.0.20.0/24")
	lag.Lock()
	catchUp := sync.OnceFunc(lag.Unlock)
	defer catchUp()

	must.Succeed(t, removed.delete())
	removed.ask(removed.client().to(signers.client)).expect("Pending: rule node-exists")
	moved.list("10.0.20.9")
	moved.ask(moved.serving("10.0.20.8").to(signers.serving)).expect("Pending: rule node-address")

	worker(t, shared, "10.0.20.1")
	liar.list("10.0.20.1")
	made := liar.ask(liar.serving("10.0.20.1").to(signers.serving))
	gate.Eventually(t, func() error {
		if looks.Load() < 3 && made.state() == "" {
			return fmt.Errorf("the approver has looked %d times", looks.Load())
		}
		return nil
	})
	made.expectUntouched()
	catchUp()
	made.expect("Pending: rule other-nodes")
}

func TestWorkersWaitWhileAnythingIsUnknown(t *testing.T) {
	t.Parallel()
	for i, path := range []string{"/nodes", "/services/kubernetes", "/endpointslices", "/servicecidrs"} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			address := fmt.Sprintf("10.0.21.%d", i+1)
			signers, n := newSigners(), worker(t, shared, address)
			var mended atomic.Bool
			approver, health := signers.launch(t, meddler(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if strings.HasSuffix(r.URL.Path, path) && !mended.Load() {
					http.Error(w, "", http.StatusForbidden)
					return
				}
				next.ServeHTTP(w, r)
			}).kubeconfig(t), "--allowed-cidrs=10.0.21.0/24")

			made := n.ask(n.serving(address).to(signers.serving))
			approver.WaitLog("level=WARN", "Forbidden")
			n.ask(n.client().to(signers.client)).expect("Approved")
			made.expectUntouched()
			if gate.NewClient(t, gate.ClientOptions{}).Metrics(health+"/metrics").Sum("rbacgate_approver_errors_total") == 0 {
				t.Error("no error is counted")
			}
			mended.Store(true)
			made.expect("Approved")
		})
	}
}

func TestClusterThatPublishesNoServiceRanges(t *testing.T) {
	t.Parallel()
	before133 := meddler(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/servicecidrs") {
			next = http.NotFoundHandler()
		}
		next.ServeHTTP(w, r)
	}).kubeconfig(t)
	signers, n := newSigners(), worker(t, shared, "10.0.22.1")
	made := n.ask(n.serving("10.0.22.1").to(signers.serving))

	approver, _ := signers.start(t, before133, "--allowed-cidrs=10.0.0.0/8")
	made.expect("Pending: rule services")
	approver.Stop()
	signers.start(t, before133, "--allowed-cidrs=10.0.0.0/8", "--denied-cidrs=10.96.0.0/16")
	made.expect("Approved")
}

func TestAPIServerAwayAndBack(t *testing.T) {
	t.Parallel()
	c, signers := cluster.New(t, cluster.Options{}), newSigners()
	c.T(t).Grant(cluster.Group("rbacgate:nodes"), requestCertificates())
	running, runningHealth := signers.start(t, c.Kubeconfig)

	c.StopAPIServer()
	lateSigners := newSigners()
	late, lateHealth := lateSigners.launch(t, c.Kubeconfig)
	for approver, health := range map[*gate.Gate]string{running: runningHealth, late: lateHealth} {
		approver.WaitLog("cannot watch")
		gate.NewClient(t, gate.ClientOptions{}).Await(health+"/readyz", http.StatusServiceUnavailable)
		gate.NewClient(t, gate.ClientOptions{}).Await(health+"/livez", http.StatusOK)
		gate.NewClient(t, gate.ClientOptions{}).Await(health+"/healthz", http.StatusOK)
	}

	must.Succeed(t, c.StartAPIServer())
	n := worker(t, c)
	n.ask(n.client().to(signers.client)).expect("Approved")
	n.ask(n.client().to(lateSigners.client)).expect("Approved")
	gate.NewClient(t, gate.ClientOptions{}).Await(runningHealth+"/readyz", http.StatusOK)
}
