package identity

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/rotation"
)

// The CSR API's bounds on expirationSeconds.
const (
	minLifetime = 10 * time.Minute
	maxLifetime = math.MaxInt32 * time.Second
)

// Options are the flags that say who the gate is.
type Options struct {
	certFile, keyFile               string
	kubeconfig, bootstrapKubeconfig string
	rotateServing, rotateClient     bool
	internalOnly                    bool
	node, service, certDir          string
	servingSigner, clientSigner     string
	lifetime                        time.Duration
	sans                            []string
	serviceAccountDir               string
	given                           func(flag string) bool
}

// Needs is what the rest of the configuration asks of the identity.
type Needs struct {
	NodeIPs []netip.Addr
	// API is false if no route is authorized, so that no review is ever made.
	API bool
	// Plaintext is true if no listener serves TLS.
	Plaintext bool
	// Offline is for `rbacgate validate`, where not being in a pod is no error.
	Offline bool
	// Elsewhere is for the flags of a container in a manifest, whose files are not on this machine.
	Elsewhere bool
}

// AddFlags registers the options.
func (o *Options) AddFlags(flags interface {
	Group(string) *pflag.FlagSet
	Changed(string) bool
},
) {
	o.serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	o.given = flags.Changed

	set := flags.Group("Serving certificate")
	set.StringVar(&o.service, "service-name", "", "Get and renew a certificate for this Service, which must select the gate's pod, from rbacgate's signer. No other flag is needed.")
	set.StringVar(&o.certFile, "tls-cert-file", "", "PEM certificate chain to serve. Without this, --service-name or --rotate-server-certificates, the certificate is self-signed.")
	set.StringVar(&o.keyFile, "tls-private-key-file", "", "PEM key of --tls-cert-file. May be the same file.")
	set.BoolVar(&o.rotateServing, "rotate-server-certificates", false, "Get the serving certificate from the CSR API, and renew it there.")
	set.StringSliceVar(&o.sans, "serving-sans", nil, "IP addresses and DNS names to request the serving certificate for. Default: the node IPs.")
	set.StringVar(&o.servingSigner, "serving-signer-name", names.ServingSigner, "Signer to ask for the serving certificate. That of rbacgate signer is "+names.OwnSigner+".")

	set = flags.Group("API server and the gate's own credential")
	set.StringVar(&o.kubeconfig, "kubeconfig", "", "The API server's address and CA, and the gate's credential. Default: --bootstrap-kubeconfig, else the pod's service account.")
	set.BoolVar(&o.rotateClient, "rotate-certificates", false, "Act as rbacgate:node:<node>, with a client certificate from the CSR API. Any other credential is then used only to request it.")
	set.StringVar(&o.bootstrapKubeconfig, "bootstrap-kubeconfig", "", "Credential with which to request the first client certificate. May be deleted afterwards.")
	set.StringVar(&o.clientSigner, "client-signer-name", names.ClientSigner, "Signer to ask for the client certificate.")
	set.StringVar(&o.node, "node-name", "", "Name of the Node that certificates are requested for.")
	set.BoolVar(&o.internalOnly, "internal-ips-only", false, "Read that Node at start, and drop each --node-ip that is not one of its InternalIPs. Needs get on nodes.")
	set.StringVar(&o.certDir, "cert-dir", "", "Directory that keeps requested certificates across restarts, one for each process. Default: memory only.")
	set.DurationVar(&o.lifetime, "certificate-lifetime", 30*24*time.Hour, "Lifetime to request for certificates. The signer may shorten it.")
}

// Validate reports bad flags and files. It writes nothing and calls nothing.
func (o *Options) Validate(needs Needs, problems *problem.List) {
	o.validateService(problems)
	o.validateFiles(needs, problems)
	o.validateSANs(needs, problems)
	o.validateRotation(problems)
	o.validateInternalOnly(needs, problems)
	if o.usesAPI(needs) && !needs.Elsewhere {
		o.validateAccess(needs, problems)
	}
}

func (o *Options) rotates() bool { return o.rotateServing || o.rotateClient }

func (o *Options) usesAPI(needs Needs) bool {
	return needs.API || o.rotates() || o.internalOnly || o.kubeconfig != ""
}

func (o *Options) store() *certdir.Store {
	if o.certDir == "" {
		return nil
	}
	return certdir.Open(o.certDir, nil)
}

// bootstrapFix is the cure for a gate that has no client certificate, and no credential to ask with.
func (o *Options) bootstrapFix() string {
	return "in a static pod, run rbacgate install again; else write the output of rbacgate bootstrap-kubeconfig --node-name=" + o.node +
		" to " + cmp.Or(o.bootstrapKubeconfig, o.kubeconfig) + "; neither needs a restart"
}

// validateService also sets the flags that --service-name stands for.
func (o *Options) validateService(problems *problem.List) {
	if o.service == "" {
		return
	}
	if len(validation.IsDNS1123Label(o.service)) > 0 {
		problems.Add("--service-name", o.service, "not a Service's name", "give the name alone, such as web, with no namespace or domain")
	}
	for _, other := range []struct {
		flag  string
		given bool
	}{
		{"--tls-cert-file", o.certFile != "" || o.keyFile != ""},
		{"--serving-sans", len(o.sans) > 0},
		{"--rotate-certificates", o.rotateClient},
		{"--serving-signer-name", o.given("serving-signer-name") && o.servingSigner != names.OwnSigner},
		{"--rotate-server-certificates=false", o.given("rotate-server-certificates") && !o.rotateServing},
	} {
		if other.given {
			problems.Add("--service-name", o.service, "conflicts with "+other.flag, "leave one of them out")
		}
	}
	o.rotateServing, o.servingSigner = true, names.OwnSigner
}

func (o *Options) validateFiles(needs Needs, problems *problem.List) {
	switch {
	case o.certFile == "" && o.keyFile == "", o.service != "":
	case o.rotateServing:
		problems.Add("--rotate-server-certificates", "true", "conflicts with --tls-cert-file and --tls-private-key-file", "take the serving certificate from files or from the CSR API, not both")
	case o.keyFile == "":
		problems.AddAs(problem.Missing, "--tls-cert-file", o.certFile, "has no key", "add --tls-private-key-file")
	case o.certFile == "":
		problems.AddAs(problem.Missing, "--tls-private-key-file", o.keyFile, "has no certificate", "add --tls-cert-file")
	case !needs.Elsewhere:
		pair, err := files.KeyPair(o.certFile, o.keyFile)(files.Read)
		if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path != o.certFile {
			problems.Add("--tls-private-key-file", o.keyFile, err.Error(), "give a readable PEM key")
		} else if err != nil {
			problems.Add("--tls-cert-file", o.certFile, err.Error(), "give a readable PEM certificate, and its unencrypted key in --tls-private-key-file")
		} else if time.Now().After(pair.Leaf.NotAfter) {
			problems.Warn("--tls-cert-file", o.certFile, "expired at "+pair.Leaf.NotAfter.Format(time.RFC3339))
		}
	}
}

func (o *Options) validateSANs(needs Needs, problems *problem.List) {
	sans, bad := o.servingSANs(needs)
	for _, san := range bad {
		problems.Add("--serving-sans", san, "not one host's IP address or DNS name", "write it like 10.0.0.5, fd00::5 or metrics.example.com, with no wildcard, port or brackets")
	}
	if o.rotateServing && o.service == "" && len(bad) == 0 && len(sans.List()) == 0 {
		problems.AddAs(problem.Missing, "--rotate-server-certificates", "true", "there is no address to request a certificate for", "add --node-ip or --serving-sans, or in an ordinary pod give --service-name")
	}
}

// servingSANs returns what scrapers will verify, and the entries that cannot be SANs.
func (o *Options) servingSANs(needs Needs) (sans rotation.SANs, bad []string) {
	for _, san := range o.sans {
		san = strings.TrimSpace(san)
		if addr, err := netip.ParseAddr(san); err == nil && !addr.IsUnspecified() {
			sans.AddIP(addr)
		} else if name := strings.ToLower(san); isDNSName(name) {
			sans.AddName(name)
		} else {
			bad = append(bad, san)
		}
	}
	if len(o.sans) == 0 {
		for _, addr := range needs.NodeIPs {
			sans.AddIP(addr)
		}
	}
	return sans, bad
}

// isDNSName is false for a mistyped IPv4 address, which is otherwise a valid name.
func isDNSName(name string) bool {
	return len(validation.IsDNS1123Subdomain(name)) == 0 && strings.Trim(name, "0123456789.") != ""
}

func (o *Options) validateRotation(problems *problem.List) {
	if o.bootstrapKubeconfig != "" && !o.rotateClient {
		problems.Add("--bootstrap-kubeconfig", o.bootstrapKubeconfig, "is only for requesting a client certificate", "add --rotate-certificates, or give the file as --kubeconfig")
	}
	if !o.rotates() {
		if o.certDir != "" {
			problems.Warn("--cert-dir", o.certDir, "is not used without --rotate-certificates or --rotate-server-certificates")
		}
		return
	}
	switch {
	case o.service != "":
	case o.node == "":
		problems.Add("--node-name", "", "is needed to request certificates", "give the Node's name; in a pod, from the field spec.nodeName")
	case len(validation.IsDNS1123Subdomain(o.node)) > 0:
		problems.Add("--node-name", o.node, "not a Node's name", "give the name that kubectl get nodes shows")
	}
	if o.lifetime < minLifetime || o.lifetime > maxLifetime {
		problems.Add("--certificate-lifetime", o.lifetime.String(), "outside what the CSR API accepts", "give between 10m and 68 years, such as 720h")
	}
	validateSigner("--serving-signer-name", o.servingSigner, names.ServingSigner, problems)
	validateSigner("--client-signer-name", o.clientSigner, names.ClientSigner, problems)
	if o.clientSigner == names.OwnSigner {
		problems.Add("--client-signer-name", o.clientSigner, "this signer issues only serving certificates", "leave out this flag and --rotate-certificates")
	}
	if o.certDir == "" && o.service == "" {
		problems.Warn("--cert-dir", "", "not set, so every restart requests new certificates")
	}
}

func (o *Options) validateInternalOnly(needs Needs, problems *problem.List) {
	switch {
	case !o.internalOnly:
	case len(needs.NodeIPs) == 0:
		problems.AddAs(problem.Missing, "--internal-ips-only", "true", "has no address to choose from", "add --node-ip")
	case o.bootstrapKubeconfig != "":
		problems.Add("--internal-ips-only", "true", "conflicts with --bootstrap-kubeconfig, whose credential is only for requests", "list only internal addresses in --node-ip instead")
	case len(validation.IsDNS1123Subdomain(o.node)) > 0:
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
	case o.service != "" && found.account().Name == "":
		problems.Add("--service-name", o.service, "needs a pod's token, and the gate's credential is not a service account's", "leave out --kubeconfig")
	case found.user != nil:
	case o.bootstrapKubeconfig != "":
		problems.Warn("--bootstrap-kubeconfig", o.bootstrapKubeconfig, "does not exist, so only a certificate in --cert-dir can be used")
	case !o.rotateClient:
		problems.Warn("--kubeconfig", o.kubeconfig, "has no credential, so the gate calls the API server anonymously")
	case o.certDir == "":
		problems.Add("--kubeconfig", o.kubeconfig, "has no credential with which to request a client certificate", "add --bootstrap-kubeconfig, or a --cert-dir that rbacgate install has filled")
	}
}
