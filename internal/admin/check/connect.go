package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/shell"
)

// connect checks reach and trust, on connections that carry no credential, and
// settles which authority the target is verified with.
func (c *Checker) connect(ctx context.Context, r *report) *failure {
	t := &r.target
	if t.url == nil {
		return c.gateNotRunning(*t, "the pod has no address yet, or only one that its Node lists as external")
	}
	var noCA *failure
	useOwn := func() {
		if t.own = true; c.given.CAFile == "" {
			if t.authority, noCA = c.ownAuthority(ctx); noCA != nil {
				t.authority = authority{x509.NewCertPool(), "the signer's CA"}
			}
		}
	}
	if t.own {
		useOwn()
	}
	err := c.handshake(ctx, r)
	// A gate whose flags are unknown shows its authority by its certificate.
	if leaf := refusedLeaf(err); leaf != nil && t.gate == nil && names.IssuedByOwnSigner(leaf) {
		useOwn()
		err = c.handshake(ctx, r)
	}
	switch leaf := refusedLeaf(err); {
	case err == nil:
		return nil
	case r.passed[reach] == "":
		return c.unreachable(ctx, *t, err)
	case leaf != nil && noCA != nil && names.IssuedByOwnSigner(leaf):
		return noCA.at(trust, "the certificate is from rbacgate's signer")
	}
	return c.untrusted(ctx, *t, err)
}

func (c *Checker) handshake(ctx context.Context, r *report) error {
	t := r.target
	r.passed[reach] = ""
	conn, err := (&net.Dialer{Timeout: c.timeout}).DialContext(ctx, "tcp", t.address())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	r.passed[reach] = "connected to " + conn.RemoteAddr().String()

	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	secured := tls.Client(conn, t.tlsConfig())
	if err := secured.HandshakeContext(ctx); err != nil {
		return err
	}
	leaf := secured.ConnectionState().PeerCertificates[0]
	r.target.own = t.own || names.IssuedByOwnSigner(leaf)
	r.passed[trust] = fmt.Sprintf("the certificate is for %s, chains to %s and expires %s", t.serverName, t.authority.name, timestamp(leaf.NotAfter))
	return nil
}

// refusedLeaf returns the certificate that a handshake's error is about, or nil.
func refusedLeaf(err error) *x509.Certificate {
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return refused.UnverifiedCertificates[0]
	}
	return nil
}

func (t target) address() string {
	return net.JoinHostPort(t.url.Hostname(), cmp.Or(t.url.Port(), "443"))
}

func (t target) tlsConfig() *tls.Config {
	return &tls.Config{RootCAs: t.authority.pool, ServerName: t.serverName, MinVersion: tls.VersionTLS12}
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// refusedOnWindows is WSAECONNREFUSED, which Go does not match to ECONNREFUSED.
const refusedOnWindows = syscall.Errno(10061)

func (c *Checker) unreachable(ctx context.Context, t target, err error) *failure {
	if f := c.missingService(ctx, t.service); f != nil {
		return f.at(reach, err.Error())
	}
	var lookup *net.DNSError
	switch {
	case t.gate != nil && t.gate.notRunning != "":
		return c.gateNotRunning(t, err.Error())
	case errors.As(err, &lookup) && t.service.name != "":
		again := c.given
		again.URL, again.ServerName = "https://127.0.0.1:8443"+t.url.RequestURI(), t.serverName
		return &failure{reach, err.Error(), "a Service's name resolves only inside the cluster; from here, forward a port and check that", []string{
			c.kubectl("port-forward", "service/"+t.service.name, "--namespace="+t.service.namespace, "8443:"+cmp.Or(t.url.Port(), "443")), again.commandLine()}}
	case errors.As(err, &lookup):
		return &failure{reach, err.Error(), "use the node's IP", []string{c.kubectl("get", "nodes", "--output=wide")}}
	case !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, refusedOnWindows):
		return &failure{reach, err.Error(),
			"open that port in the firewalls on the way, or run this where your scraper runs", []string{c.given.commandLine()}}
	case t.isLocal():
		return &failure{reach, "connection refused: the gate runs, but holds this port only while something listens on it on loopback",
			"start what serves " + t.preset + " on this node, bound to 127.0.0.1, or narrow that endpoint's nodes", []string{whoListens(t.url.Port()), c.logs(t)}}
	case t.gate != nil:
		return &failure{reach,
			fmt.Sprintf("connection refused: the gate runs, but holds this port only while %s listens on loopback", t.preset),
			"start " + t.preset + " on this node, or turn its preset off if the cluster has none",
			[]string{c.kubectl("get", "pods", "--namespace=kube-system", "--field-selector=spec.nodeName="+t.gate.node), c.logs(t)}}
	default:
		return &failure{reach, "connection refused: nothing listens on " + t.url.Host,
			"start the gate and its upstream, or correct the address; this lists the cluster's gates",
			[]string{Options{Kubeconfig: c.given.Kubeconfig, Context: c.given.Context, ServiceAccount: c.given.ServiceAccount}.commandLine()}}
	}
}

func (c *Checker) gateNotRunning(t target, symptom string) *failure {
	f := &failure{reach, symptom + "; the gate is not running: " + t.gate.notRunning, "see why the container does not run",
		[]string{c.kubectl("describe", "pod", t.gate.name, "--namespace="+t.gate.namespace)}}
	if t.gate.restarted {
		f.commands = append(f.commands, c.logs(t, "--previous"))
	}
	return f
}

// logs is the command that shows the gate's log, with placeholders if its pod is unknown.
func (c *Checker) logs(t target, flags ...string) string {
	name, namespace, container := "POD", "NAMESPACE", "CONTAINER"
	if t.gate != nil {
		name, namespace, container = t.gate.name, t.gate.namespace, pod.GateName
	}
	return c.kubectl(append([]string{"logs", name, "--namespace=" + namespace, "--container=" + container, "--tail=20"}, flags...)...)
}

func (c *Checker) hangs(t target) *failure {
	return &failure{reach, fmt.Sprintf("the port accepts connections, but nothing answered within %s", c.timeout),
		"the gate hangs or is starved, or a firewall drops its replies; see its log and its node", []string{c.logs(t)}}
}

func (c *Checker) untrusted(ctx context.Context, t target, err error) *failure {
	var notTLS tls.RecordHeaderError
	var rejected *tls.CertificateVerificationError
	switch {
	case errors.As(err, &notTLS):
		return c.notAGate(t, trust, "the server does not speak TLS")
	case errors.Is(err, context.DeadlineExceeded):
		return c.hangs(t)
	case !errors.As(err, &rejected):
		return c.seeLog(t, trust, "the TLS handshake failed: "+err.Error(), "why the handshake fails")
	}
	chain := rejected.UnverifiedCertificates
	leaf, now, chainErr := chain[0], time.Now(), t.verifyChain(chain)
	if t.gate == nil && t.service.name == "" {
		t.service = serviceNamed(leaf.DNSNames...) // unverified, and so only good for advice
	}
	switch {
	// The scheduler and controller manager make themselves a CA, named "localhost-ca@<time>".
	case strings.HasPrefix(leaf.Issuer.CommonName, "localhost-ca@"):
		return c.notAGate(t, trust, "the certificate is a Kubernetes component's own")
	case now.Before(leaf.NotBefore):
		return &failure{trust, "the certificate is not valid before " + timestamp(leaf.NotBefore),
			"set the clock right, here and on the control plane", []string{shell.Join("timedatectl", "set-ntp", "true")}}
	case now.After(leaf.NotAfter):
		return c.needsCertificate(ctx, t, "the certificate expired "+timestamp(leaf.NotAfter))
	// Go reports a wrong name before an unknown CA, yet the CA is what to mend first.
	case chainErr == nil:
		return c.wrongName(t, leaf)
	case leaf.CheckSignature(leaf.SignatureAlgorithm, leaf.RawTBSCertificate, leaf.Signature) == nil:
		return c.selfSigned(ctx, t, leaf)
	case t.gate != nil && t.own != names.IssuedByOwnSigner(leaf) && c.given.CAFile == "":
		return c.seeLog(t, trust, fmt.Sprintf("the certificate, issued by %q, is not of the authority in the gate's flags", leaf.Issuer), "why it has not replaced that certificate")
	case t.own && c.given.CAFile == "":
		return &failure{trust, fmt.Sprintf("the certificate is from a CA that is not, or no longer, %s: %v", t.authority.name, chainErr),
			"have the gate ask again: delete its pod or, in a static pod, /var/lib/rbacgate/COMPONENT/own/serving.pem", []string{c.logs(t)}}
	}
	again := c.given
	again.CAFile = "CA_FILE"
	return &failure{trust, fmt.Sprintf("the certificate, issued by %q, does not verify against %s: %v", leaf.Issuer, t.authority.name, chainErr),
		"give your scraper, and this command, the CA that issued it", []string{again.commandLine()}}
}

// verifyChain verifies a server's certificate in all but its name.
func (t target) verifyChain(chain []*x509.Certificate) error {
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: t.authority.pool, Intermediates: intermediates})
	return err
}

func (c *Checker) wrongName(t target, leaf *x509.Certificate) *failure {
	sans := subjectAltNames(leaf.DNSNames, leaf.IPAddresses)
	if len(sans) == 0 {
		return &failure{trust, "the certificate has no subject alternative name",
			"give the gate a certificate for " + t.serverName, []string{c.logs(t)}}
	}
	again := c.given
	again.ServerName = sans[0]
	if serviceNamed(sans...).name != "" {
		return &failure{trust, fmt.Sprintf("the certificate is for %s, not %s", strings.Join(sans, ", "), t.serverName),
			"if that is the Service you mean, make it your scraper's server name", []string{again.commandLine()}}
	}
	return &failure{trust, fmt.Sprintf("the certificate is for %s, not %s", strings.Join(sans, ", "), t.serverName),
		"if that is the server you mean, make it your scraper's server name; else add this one to the gate's --serving-sans",
		[]string{again.commandLine()}}
}

func subjectAltNames(dnsNames []string, ips []net.IP) []string {
	sans := append([]string(nil), dnsNames...)
	for _, ip := range ips {
		sans = append(sans, ip.String())
	}
	return sans
}

// notAGate explains a port that something else answers, most often the component itself.
func (c *Checker) notAGate(t target, s step, symptom string) *failure {
	return &failure{s, symptom + ", so this is not a gate",
		`if a component listens on 0.0.0.0, bind it to 127.0.0.1 (docs/install.md, "Moving from 0.0.0.0"); on the node, this shows who holds the port`,
		[]string{whoListens(cmp.Or(t.url.Port(), "443"))}}
}

// whoListens is a command for a node.
func whoListens(port string) string { return shell.Join("sudo", "ss", "-ltnp", "sport = :"+port) }

// awaitedCertificate explains why a gate that asks for a certificate gets none, or returns nil.
func (c *Checker) awaitedCertificate(ctx context.Context, t target, symptom string) *failure {
	if f := c.explainSidecar(ctx, t.service); f != nil {
		return f.at(trust, symptom)
	}
	if f := c.stuckRequest(ctx, t, trust, symptom); f != nil {
		return f
	}
	if !t.own || t.gate == nil {
		return nil
	}
	if signer := c.cluster.controllerFor(ctx, true); signer.deployment == nil && signer.err == nil {
		return c.down(signer).at(trust, symptom)
	}
	return c.missingRights(ctx, t).at(trust, symptom)
}

func (c *Checker) needsCertificate(ctx context.Context, t target, symptom string) *failure {
	if f := c.awaitedCertificate(ctx, t, symptom); f != nil {
		return f
	}
	return &failure{trust, symptom, certificateAdvice, []string{c.logs(t)}}
}

const certificateAdvice = "give the gate --service-name, --rotate-server-certificates or a good --tls-cert-file; if it has one of the first two, its log says what stops it"

// selfSigned also says how to check the other steps of a gate that is meant to be so.
func (c *Checker) selfSigned(ctx context.Context, t target, leaf *x509.Certificate) *failure {
	f := c.needsCertificate(ctx, t, "the certificate is self-signed")
	sans := subjectAltNames(leaf.DNSNames, leaf.IPAddresses)
	if f.advice != certificateAdvice || t.own || t.needsApprover || len(sans) == 0 {
		return f
	}
	again := c.given
	again.URL = cmp.Or(again.URL, t.url.String())
	if again.CAFile = "gate.crt"; leaf.VerifyHostname(t.serverName) != nil {
		again.ServerName = sans[0]
	}
	f.advice += ". To check the other steps now, pin this certificate; whoever answers on that port then gets your credential"
	f.commands = []string{shell.Join("openssl", "s_client", "-connect", t.address()) + " </dev/null 2>/dev/null | openssl x509 > gate.crt", again.commandLine()}
	return f
}
