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
	"time"

	"github.com/rbacgate/rbacgate/internal/admin/shell"
	"github.com/rbacgate/rbacgate/internal/names"
)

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
		return c.droppedCA(ctx, t, fmt.Sprintf("the certificate is from a CA that is not, or no longer, %s: %v", t.authority.name, chainErr))
	}
	again := c.given
	again.CAFile = "CA_FILE"
	return &failure{trust, fmt.Sprintf("the certificate, issued by %q, does not verify against %s: %v", leaf.Issuer, t.authority.name, chainErr),
		"give your scraper, and this command, the CA that issued it", []string{again.commandLine()}}
}

// droppedCA explains a gate that has not replaced a certificate which scrapers no longer trust.
func (c *Checker) droppedCA(ctx context.Context, t target, symptom string) *failure {
	f := &failure{trust, symptom,
		"have the gate ask again: delete its pod or, in a static pod, /var/lib/rbacgate/COMPONENT/own/serving.pem; with --signer-namespace it asks by itself", []string{c.logs(t)}}
	switch {
	case t.gate != nil && t.gate.follows:
		f.advice = "wait a minute, in which a gate with --signer-namespace asks again; after that, its log says what stops it"
		return cmp.Or(c.notFollowing(ctx, t).at(trust, symptom), c.awaitedCertificate(ctx, t, symptom), f)
	case t.gate != nil && !t.gate.static:
		f.commands = []string{c.kubectl("delete", "pod", t.gate.name, "--namespace="+t.gate.namespace)}
	}
	return f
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
	if t.isSidecar() {
		return c.seeLog(t, trust, fmt.Sprintf("the certificate is not for %s, but for %s", t.serverName, strings.Join(sans, ", ")), "whether it listens on that port")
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

// awaitedCertificate explains why a gate that asks for a certificate gets none, or returns nil.
func (c *Checker) awaitedCertificate(ctx context.Context, t target, symptom string) *failure {
	if f := c.explainSidecar(ctx, t); f != nil {
		return f.at(trust, symptom)
	}
	if f := c.stuckRequest(ctx, t, trust, symptom); f != nil {
		return f
	}
	if !t.own || t.gate == nil {
		return nil
	}
	if k := c.cluster.controller(ctx, signer); k.absent() {
		return c.down(k).at(trust, symptom)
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
	const symptom = "the certificate is self-signed"
	if f := c.awaitedCertificate(ctx, t, symptom); f != nil {
		return f
	}
	f := &failure{trust, symptom, certificateAdvice, []string{c.logs(t)}}
	sans := subjectAltNames(leaf.DNSNames, leaf.IPAddresses)
	if t.own || t.needsApprover || len(sans) == 0 {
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
