package identity

import (
	"context"
	"crypto"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
)

// The values of the label "result".
const (
	resultIssued = "issued"
	resultDenied = "denied"
	resultFailed = "failed"
	resultError  = "error"
)

// renewal is how far a keeper has got with a new certificate. It saves a new key,
// submits a request named after it, waits, checks the answer, saves the pair and
// drops the pending key. Killed anywhere, it starts again from the saved key and
// finds the same request.
type renewal struct {
	// pending is nil between requests.
	pending *pending
	// call is nil unless one is out, or has ended and is yet to be concluded.
	call *call

	// An error is retried soon, with the same request, and at once with another client
	// than failedWith. A rejection costs a new request each time, so it is backed off
	// much further, and nothing cuts that short.
	afterError, afterRejection retries
	failedWith                 *kube.Client
}

// call is one exchange with the API server. Its goroutine has pending, and the fields below done, until done closes.
type call struct {
	api    *kube.Client
	reason error
	cancel context.CancelFunc
	done   chan struct{}

	state *csr
	err   error
}

func (c *call) ended() bool {
	if c == nil {
		return false
	}
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// pause says how long to hold off before asking with api.
func (r *renewal) pause(api *kube.Client) time.Duration {
	pause := time.Until(r.afterRejection.until)
	if api == r.failedWith {
		pause = max(pause, time.Until(r.afterError.until))
	}
	return pause
}

// hangUp keeps the pending request, which the next renewal goes on with.
func (r *renewal) hangUp() {
	if r.call != nil {
		r.call.cancel()
		<-r.call.done
		r.call = nil
	}
}

// ask starts a call, whose end wakes the keeper. as is the certificate that api presents, if it is the gate's own.
func (k *keeper) ask(ctx context.Context, api *kube.Client, as *certificate, reason error) {
	ctx, cancel := context.WithCancel(ctx)
	c := &call{api: api, reason: reason, cancel: cancel, done: make(chan struct{})}
	k.call = c
	if k.pending == nil {
		k.pending, c.err = k.newPending()
	}
	go func(p *pending) {
		defer k.wake()
		defer close(c.done)
		defer cancel()
		if c.err == nil {
			c.state, c.err = p.follow(ctx, api, k.log.With("reason", reason))
			k.gate.observe(as, c.err)
		}
	}(k.pending)
}

func (k *keeper) newPending() (*pending, error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, fmt.Errorf("making a key: %w", err)
	}
	if k.dir != nil {
		if err := k.dir.SavePendingKey(k.request.usage, key); err != nil {
			k.log.Warn("cannot save the new key; carrying on from memory", "error", err)
		}
	}
	return k.request.withKey(key)
}

// resume returns the request that an earlier process left unanswered, or nil. A key
// beside a foreign certificate is not used, since the other authority may have certified
// it. Nor is a Service's, whose request may be tied to an earlier pod.
func (k *keeper) resume() *pending {
	if k.dir == nil || k.foreign || k.request.service != "" {
		return nil
	}
	var resumed *pending
	key, err := k.dir.PendingKey(k.request.usage)
	// A process can be killed between saving the pair and dropping the key.
	if current := k.certificate(); err == nil && (current == nil || !pki.IsKeyOf(key, current.pair.Leaf)) {
		resumed, err = k.request.withKey(key)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		k.log.Warn("ignoring the stored pending key", "error", err)
	}
	return resumed
}

// conclude acts on the call that has ended.
func (k *keeper) conclude() {
	c := k.call
	if k.call = nil; c.err != nil {
		k.interrupted(c)
		return
	}
	k.afterError.reset()
	switch refusal := kube.Refusal(c.state); {
	case refusal != nil && refusal.Type == certificatesv1.CertificateDenied:
		k.rejected(resultDenied, refusal.Reason+": "+refusal.Message)
	case refusal != nil:
		k.rejected(resultFailed, refusal.Reason+": "+refusal.Message)
	case len(c.state.Status.Certificate) > 0:
		k.issued(c)
	default:
		k.stuck(c.state)
	}
}

func (k *keeper) interrupted(c *call) {
	asked, _ := apierrors.SuggestsClientDelay(c.err)
	k.failedWith = c.api
	k.results.WithLabelValues(resultError).Inc()
	log := k.log.With("csr", k.pending.name(), "error", c.err, "retry", k.afterError.fail(time.Duration(asked)*time.Second))
	switch {
	case errors.Is(c.err, errDeleted):
		k.pending = nil
	case apierrors.IsUnauthorized(c.err):
		log = log.With("fix", "if this lasts, the credential has expired or is another cluster's: replace the kubeconfig that holds it, or run rbacgate install again")
	case apierrors.IsForbidden(c.err) && k.request.service != "":
		log = log.With("fix", "bind the ClusterRole "+names.SidecarRole+" to this pod's service account, with a ClusterRoleBinding")
	case apierrors.IsForbidden(c.err):
		log = log.With("fix", "let this user create, get and watch certificatesigningrequests, as rbacgate's manifests do")
	}
	log.Warn("certificate request interrupted")
}

// stuck says whom a request waits for.
func (k *keeper) stuck(state *csr) {
	log, describe := k.log.With("csr", state.Name), "kubectl describe csr "+state.Name
	switch r := k.request; {
	case r.signer == names.OwnSigner:
		fix := describe + " shows what it lacks; with no Event there, see that rbacgate signer runs"
		if r.service != "" {
			if r.host != "" {
				fix = "the pod must have the hostname " + r.host + " and the subdomain " + r.service + "; " + fix
			}
			fix = "the Service " + r.namespace + "/" + r.service + " must select this pod; " + fix
		}
		log.Warn("certificate request awaits the signer", "fix", fix)
	case kube.Condition(state, certificatesv1.CertificateApproved) != nil:
		log.Warn("certificate request approved but not signed", "signer", r.signer,
			"fix", "check that this signer runs; kube-controller-manager signs nothing without the CA's key")
	default:
		log.Warn("certificate request awaits approval",
			"fix", describe+" shows what the approver lacks; with no approver, kubectl certificate approve "+state.Name)
	}
}

// rejected leaves the stored key until the next request replaces it, so a gate
// that keeps restarting finds the same rejection instead of filing new requests.
func (k *keeper) rejected(result, why string) {
	log := k.log.With("csr", k.pending.name(), "reason", why, "retry", k.afterRejection.fail(0))
	k.pending = nil
	k.results.WithLabelValues(result).Inc()
	if result == resultDenied {
		log.Warn("certificate request denied")
	} else {
		log.Warn("certificate request failed")
	}
}

func (k *keeper) issued(c *call) {
	issued, err := k.checkIssued(c.state.Status.Certificate, k.pending.key)
	if err != nil {
		k.rejected(resultFailed, "the issued certificate is unusable: "+err.Error())
		return
	}
	k.pending = nil
	k.results.WithLabelValues(resultIssued).Inc()
	if errors.Is(c.reason, errRefused) {
		k.afterRejection.fail(0) // the API server may refuse whatever this signer issues
	} else {
		k.afterRejection.reset()
	}
	if err := k.save(issued); err != nil {
		k.log.Warn("cannot save the certificate; carrying on from memory", "error", err)
	}
	k.use(issued)
	k.log.Info("certificate issued", "csr", c.state.Name, "expires", issued.pair.Leaf.NotAfter, "renews", issued.renewAt)
}

func (k *keeper) checkIssued(text []byte, key crypto.Signer) (*certificate, error) {
	chain, err := pki.ParseBundle(text)
	if err != nil {
		return nil, err
	}
	if chain.Warning != nil {
		k.log.Warn("the issued chain has faults", "error", chain.Warning)
	}
	pair := &tls.Certificate{Leaf: chain.Certificates[0], PrivateKey: key}
	for _, link := range chain.Certificates {
		pair.Certificate = append(pair.Certificate, link.Raw)
	}
	if !pki.IsKeyOf(key, pair.Leaf) {
		return nil, errors.New("it is for another key")
	}
	if err := k.request.foreign(pair.Leaf); err != nil {
		return nil, err
	}
	ca := k.gate.clusterCA()
	issued := issuedCertificate(pair, ca)
	issued.judge(k.request, ca)
	return issued, issued.problem()
}

// retries spaces out the attempts that follow failures in a row.
type retries struct {
	kube.Backoff
	failures int
	until    time.Time
}

// fail returns the pause that now begins.
func (r *retries) fail(atLeast time.Duration) time.Duration {
	pause := max(r.Delay(r.failures).Round(time.Millisecond), atLeast)
	r.failures, r.until = r.failures+1, time.Now().Add(pause)
	return pause
}

func (r *retries) reset() { r.failures, r.until = 0, time.Time{} }
