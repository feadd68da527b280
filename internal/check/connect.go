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

	"github.com/rbacgate/rbacgate/internal/shell"
)

// connect checks reach and trust, on a connection that carries no credential.
func (c *Checker) connect(ctx context.Context, t target, r *report) *failure {
	if t.url == nil {
		return c.gateNotRunning(t, "the pod has no address yet")
	}
	address := net.JoinHostPort(t.url.Hostname(), cmp.Or(t.url.Port(), "443"))
	conn, err := (&net.Dialer{Timeout: c.timeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return c.unreachable(t, err)
	}
	defer func() { _ = conn.Close() }()
	r.passed[reach] = "connected to " + conn.RemoteAddr().String()

	handshake, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	secured := tls.Client(conn, c.tlsConfig(t))
	if err := secured.HandshakeContext(handshake); err != nil {
		return c.untrusted(ctx, t, err)
	}
	r.passed[trust] = fmt.Sprintf("the certificate is for %s, chains to %s and expires %s",
		t.serverName, c.rootsName, timestamp(secured.ConnectionState().PeerCertificates[0].NotAfter))
	return nil
}

func (c *Checker) tlsConfig(t target) *tls.Config {
	return &tls.Config{RootCAs: c.roots, ServerName: t.serverName, MinVersion: tls.VersionTLS12}
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func (c *Checker) unreachable(t target, err error) *failure {
	var lookup *net.DNSError
	switch {
	case t.gate != nil && t.gate.notRunning() != "":
		return c.gateNotRunning(t, err.Error())
	case errors.As(err, &lookup):
		return &failure{reach, err.Error(), "use the node's IP", []string{c.kubectl("get", "nodes", "--output=wide")}}
	case !errors.Is(err, syscall.ECONNREFUSED):
		return &failure{reach, err.Error(),
			"open that port in the firewalls on the way, or run this where your scraper runs", []string{c.given.commandLine()}}
	case t.gate != nil:
		return &failure{reach,
			fmt.Sprintf("connection refused: the gate runs, but holds this port only while %s listens on loopback", t.preset),
			"start " + t.preset + " on this node, or turn its preset off if the cluster has none",
			[]string{c.kubectl("get", "pods", "--namespace=kube-system", "--field-selector=spec.nodeName="+t.gate.Spec.NodeName), c.logs(t)}}
	default:
		return &failure{reach, "connection refused: nothing listens on " + t.url.Host,
			"start the gate and its upstream, or correct the address; this lists the cluster's gates",
			[]string{Options{Kubeconfig: c.given.Kubeconfig, ServiceAccount: c.given.ServiceAccount}.commandLine()}}
	}
}

func (c *Checker) gateNotRunning(t target, symptom string) *failure {
	f := &failure{reach, symptom + "; the gate is not running: " + t.gate.notRunning(), "see why the container does not run",
		[]string{c.kubectl("describe", "pod", t.gate.Metadata.Name, "--namespace="+t.gate.Metadata.Namespace)}}
	if t.gate.status().RestartCount > 0 {
		f.commands = append(f.commands, c.logs(t, "--previous"))
	}
	return f
}

// logs is the command that shows the gate's log, with placeholders if its pod is unknown.
func (c *Checker) logs(t target, flags ...string) string {
	pod, namespace, container := "POD", "NAMESPACE", "CONTAINER"
	if t.gate != nil {
		pod, namespace, container = t.gate.Metadata.Name, t.gate.Metadata.Namespace, containerName
	}
	return c.kubectl(append([]string{"logs", pod, "--namespace=" + namespace, "--container=" + container, "--tail=20"}, flags...)...)
}

func (c *Checker) untrusted(ctx context.Context, t target, err error) *failure {
	var notTLS tls.RecordHeaderError
	var rejected *tls.CertificateVerificationError
	switch {
	case errors.As(err, &notTLS):
		return c.notAGate(t, trust, "the server does not speak TLS")
	case !errors.As(err, &rejected):
		return c.seeLog(t, trust, "the TLS handshake failed: "+err.Error())
	}
	chain := rejected.UnverifiedCertificates
	leaf, now, chainErr := chain[0], time.Now(), c.verifyChain(chain)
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
		return c.needsCertificate(ctx, t, "the certificate is self-signed")
	}
	again := c.given
	again.CAFile = "CA_FILE"
	return &failure{trust, fmt.Sprintf("the certificate, issued by %q, does not verify against %s: %v", leaf.Issuer, c.rootsName, chainErr),
		"give your scraper, and this command, the CA that issued it", []string{again.commandLine()}}
}

// verifyChain verifies a server's certificate in all but its name.
func (c *Checker) verifyChain(chain []*x509.Certificate) error {
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: c.roots, Intermediates: intermediates})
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
		[]string{shell.Join("sudo", "ss", "-ltnp", "sport = :"+cmp.Or(t.url.Port(), "443"))}}
}

func (c *Checker) needsCertificate(ctx context.Context, t target, symptom string) *failure {
	if f := c.stuckRequest(ctx, t, trust, symptom); f != nil {
		return f
	}
	return &failure{trust, symptom,
		"give the gate --rotate-server-certificates, or a good certificate in --tls-cert-file; if it has the former, its log says what stops it",
		[]string{c.logs(t)}}
}
