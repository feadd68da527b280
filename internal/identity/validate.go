package identity

import (
	"errors"
	"io/fs"
	"math"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/problem"
)

// The CSR API's bounds on expirationSeconds.
const (
	minLifetime = 10 * time.Minute
	maxLifetime = math.MaxInt32 * time.Second
)

// Validate reports bad settings and files. It writes nothing and calls nothing.
func (o *Options) Validate(needs Needs, problems *problem.List) {
	o.validateService(problems)
	o.validateFiles(needs, problems)
	o.validateSANs(needs, problems)
	o.validateRotation(problems)
	o.validateInternalOnly(needs, problems)
	if o.SignerNamespace != "" && !o.usesAPI(needs) {
		problems.Warn("--signer-namespace", o.SignerNamespace, "is not used, since no route needs a credential")
	}
	if o.usesAPI(needs) && !needs.Elsewhere {
		o.validateAccess(needs, problems)
	}
}

func (o *Options) validateService(problems *problem.List) {
	if o.Service == "" {
		return
	}
	host, service := names.SplitServiceName(o.Service)
	if len(validation.IsDNS1123Label(service)) > 0 || host != "" && len(validation.IsDNS1123Label(host)) > 0 {
		problems.Add("--service-name", o.Service, "not a Service's name",
			"give the name alone, such as web, or in a StatefulSet $(POD_NAME).web with POD_NAME in env; give no namespace or domain")
	}
	for _, other := range []struct {
		flag  string
		given bool
	}{
		{"--tls-cert-file", o.CertFile != "" || o.KeyFile != ""},
		{"--serving-sans", len(o.SANs) > 0},
		{"--rotate-certificates", o.RotateClient},
		{"--serving-signer-name", o.ServingSigner != names.OwnSigner},
		{"--rotate-server-certificates=false", !o.RotateServing},
	} {
		if other.given {
			problems.Add("--service-name", o.Service, "conflicts with "+other.flag, "leave one of them out")
		}
	}
}

func (o *Options) validateFiles(needs Needs, problems *problem.List) {
	switch {
	case o.CertFile == "" && o.KeyFile == "", o.Service != "":
	case o.RotateServing:
		problems.Add("--rotate-server-certificates", "true", "conflicts with --tls-cert-file and --tls-private-key-file", "take the serving certificate from files or from the CSR API, not both")
	case o.KeyFile == "":
		problems.AddAs(problem.Missing, "--tls-cert-file", o.CertFile, "has no key", "add --tls-private-key-file")
	case o.CertFile == "":
		problems.AddAs(problem.Missing, "--tls-private-key-file", o.KeyFile, "has no certificate", "add --tls-cert-file")
	case !needs.Elsewhere:
		pair, err := files.KeyPair(o.CertFile, o.KeyFile)(files.Read)
		if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path != o.CertFile {
			problems.Add("--tls-private-key-file", o.KeyFile, err.Error(), "give a readable PEM key")
		} else if err != nil {
			problems.Add("--tls-cert-file", o.CertFile, err.Error(), "give a readable PEM certificate, and its unencrypted key in --tls-private-key-file")
		} else if time.Now().After(pair.Leaf.NotAfter) {
			problems.Warn("--tls-cert-file", o.CertFile, "expired at "+pair.Leaf.NotAfter.Format(time.RFC3339))
		}
	}
}

func (o *Options) validateSANs(needs Needs, problems *problem.List) {
	all, bad := o.servingSANs(needs)
	for _, san := range bad {
		problems.Add("--serving-sans", san, "not one host's IP address or DNS name", "write it like 10.0.0.5, fd00::5 or metrics.example.com, with no wildcard, port or brackets")
	}
	if o.RotateServing && o.Service == "" && len(bad) == 0 && len(all.list()) == 0 {
		problems.AddAs(problem.Missing, "--rotate-server-certificates", "true", "there is no address to request a certificate for", "add --node-ip or --serving-sans, or in an ordinary pod give --service-name")
	}
}

func (o *Options) validateRotation(problems *problem.List) {
	if o.BootstrapKubeconfig != "" && !o.RotateClient {
		problems.Add("--bootstrap-kubeconfig", o.BootstrapKubeconfig, "is only for requesting a client certificate", "add --rotate-certificates, or give the file as --kubeconfig")
	}
	if !o.rotates() {
		if o.CertDir != "" && o.SignerNamespace == "" && !o.InternalIPsOnly {
			problems.Warn("--cert-dir", o.CertDir, "is not used without --rotate-certificates, --rotate-server-certificates, --signer-namespace or --internal-ips-only")
		}
		return
	}
	switch {
	case o.Service != "":
	case o.Node == "":
		problems.Add("--node-name", "", "is needed to request certificates", "give the Node's name; in a pod, from the field spec.nodeName")
	case len(validation.IsDNS1123Subdomain(o.Node)) > 0:
		problems.Add("--node-name", o.Node, "not a Node's name", "give the name that kubectl get nodes shows")
	}
	if o.Lifetime < minLifetime || o.Lifetime > maxLifetime {
		problems.Add("--certificate-lifetime", o.Lifetime.String(), "outside what the CSR API accepts", "give between 10m and 68 years, such as 720h")
	}
	validateSigner("--serving-signer-name", o.ServingSigner, names.ServingSigner, problems)
	validateSigner("--client-signer-name", o.ClientSigner, names.ClientSigner, problems)
	if o.ClientSigner == names.OwnSigner {
		problems.Add("--client-signer-name", o.ClientSigner, "this signer issues only serving certificates", "leave out this flag and --rotate-certificates")
	}
	if o.CertDir == "" && o.Service == "" {
		problems.Warn("--cert-dir", "", "not set, so every restart requests new certificates")
	}
}

func (o *Options) validateInternalOnly(needs Needs, problems *problem.List) {
	switch {
	case !o.InternalIPsOnly:
	case len(needs.NodeIPs) == 0:
		problems.AddAs(problem.Missing, "--internal-ips-only", "true", "has no address to choose from", "add --node-ip")
	case o.BootstrapKubeconfig != "":
		problems.Add("--internal-ips-only", "true", "conflicts with --bootstrap-kubeconfig, whose credential is only for requests", "list only internal addresses in --node-ip instead")
	case len(validation.IsDNS1123Subdomain(o.Node)) > 0:
		problems.Add("--internal-ips-only", "true", "needs a Node's name", "add --node-name; in a pod, from the field spec.nodeName")
	}
}

func validateSigner(flag, signer, builtIn string, problems *problem.List) {
	domain, path, _ := strings.Cut(signer, "/")
	switch {
	case !isDNSName(domain) || !strings.Contains(domain, ".") || len(signer) > 571 || path == "" || strings.Contains(path, "/"):
		problems.Add(flag, signer, "not a signer's name", "write it as domain/name, such as "+builtIn)
	case domain == "kubernetes.io" && signer != builtIn:
		problems.Add(flag, signer, "this built-in signer cannot issue such a certificate", "use "+builtIn+" or a signer of your own")
	}
}

func (o *Options) validateAccess(needs Needs, problems *problem.List) {
	found, err := o.loadAccess(files.Read)
	if failed, ok := errors.AsType[*fileError](err); ok {
		problems.Add(failed.flag, failed.path, failed.err.Error(), failed.fix)
		return
	}
	if err == nil && found.cluster.InsecureSkipTLSVerify {
		problems.Warn("insecure-skip-tls-verify", "true", "whoever poses as the API server learns callers' tokens and decides who gets in")
	}
	switch {
	case err != nil && needs.Offline:
	case err != nil:
		problems.Add("--kubeconfig", "", "not set, and "+err.Error(), "give --kubeconfig, or run in a pod that mounts its service account's token")
	case o.Service != "" && found.account().Name == "":
		problems.Add("--service-name", o.Service, "needs a pod's token, and the gate's credential is not a service account's", "leave out --kubeconfig")
	case found.user != nil:
	case o.BootstrapKubeconfig != "":
		problems.Warn("--bootstrap-kubeconfig", o.BootstrapKubeconfig, "does not exist, so only a certificate in --cert-dir can be used")
	case !o.RotateClient:
		problems.Warn("--kubeconfig", o.Kubeconfig, "has no credential, so the gate calls the API server anonymously")
	case o.CertDir == "":
		problems.Add("--kubeconfig", o.Kubeconfig, "has no credential with which to request a client certificate", "add --bootstrap-kubeconfig, or a --cert-dir that rbacgate install has filled")
	}
}
