package approver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

// The approver meets a stored object again each time it lists. This test has its
// own cluster, so that no other client has to read it.
func TestDeeplyNestedRequestDoesNotStopTheApprover(t *testing.T) {
	t.Parallel()
	c, signers := cluster.New(t, cluster.Options{}), newSigners()
	c.T(t).Grant(cluster.Group(names.GatesGroup), requestCertificates())
	liar, honest := worker(t, c), worker(t, c)
	liar.askNested(liar.client().to(signers.client))
	made := honest.ask(honest.client().to(signers.client))

	approver, health := signers.launch(t, c.Kubeconfig)
	gate.Eventually(t, func() error {
		if failures := approver.Lines("cannot watch"); len(failures) > 0 {
			t.Fatal(failures[0])
		}
		if state := made.state(); !strings.HasPrefix(state, "Approved") {
			return fmt.Errorf("state %q", state)
		}
		return nil
	})
	gate.NewClient(t, gate.ClientOptions{}).Await(health+"/readyz", http.StatusOK)

	// This one arrives on the watch.
	liar.askNested(liar.client().to(signers.client))
	honest.ask(honest.client().to(signers.client)).expect("Approved")
}

// askNested submits a request whose managedFields are nested past encoding/json's
// limit, and have a time that it cannot parse.
func (n *node) askNested(r *request) {
	n.t.Helper()
	const depth = 9998
	r.name = cluster.UniqueName("first-in-the-list")
	data, err := json.Marshal(r.object(n.t))
	must.Succeed(n.t, err)
	csr := certificatesv1.CertificateSigningRequest{TypeMeta: metav1.TypeMeta{APIVersion: "certificates.k8s.io/v1", Kind: "CertificateSigningRequest"}}
	must.Succeed(n.t, json.Unmarshal(data, &csr))
	csr.ManagedFields = []metav1.ManagedFieldsEntry{{
		Manager: "other", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: csr.APIVersion, FieldsType: "FieldsV1",
		Time:     new(metav1.Date(10000, time.January, 1, 0, 0, 0, 0, time.UTC)),
		FieldsV1: metav1.NewFieldsV1(strings.Repeat(`{"f:a":`, depth) + "{}" + strings.Repeat("}", depth)),
	}}
	var body bytes.Buffer
	must.Succeed(n.t, protobuf.NewSerializer(nil, nil).Encode(&csr, &body))
	client, err := rest.HTTPClientFor(n.c.RESTConfig(cluster.Credential{Cert: n.c.CA.Client(names.GateUserPrefix+n.name, names.GatesGroup)}))
	must.Succeed(n.t, err)
	response, err := client.Post(n.c.URL+kube.CSRsPath, runtime.ContentTypeProtobuf, &body)
	must.Succeed(n.t, err)
	defer func() { _ = response.Body.Close() }()
	reply, err := io.ReadAll(response.Body)
	must.Succeed(n.t, err)
	if response.StatusCode != http.StatusCreated || bytes.Count(reply, []byte("f:a")) < depth || !bytes.Contains(reply, []byte(`"10000-01-01T`)) {
		n.t.Fatalf("the API server did not keep the nesting and the time: %s %.300s", response.Status, reply)
	}
}
