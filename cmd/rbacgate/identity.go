package main

import (
	"time"

	"github.com/rbacgate/rbacgate/cmd/rbacgate/flags"
	"github.com/rbacgate/rbacgate/internal/identity"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/problem"
)

// identityFlags are the flags that say who the gate is.
type identityFlags struct {
	identity.Options
	set *flags.Set
}

func (o *identityFlags) declare(set *flags.Set) {
	o.set, o.ServiceAccountDir = set, "/var/run/secrets/kubernetes.io/serviceaccount"

	fs := set.Group("Serving certificate")
	fs.StringVar(&o.Service, "service-name", "", "Get and renew a certificate for this Service, which must select the gate's pod, from rbacgate's signer. No other flag is needed. HOSTNAME.SERVICE, such as $(POD_NAME).db in a StatefulSet, also gets the pod's own name.")
	fs.StringVar(&o.CertFile, "tls-cert-file", "", "PEM certificate chain to serve. Without this, --service-name or --rotate-server-certificates, the certificate is self-signed.")
	fs.StringVar(&o.KeyFile, "tls-private-key-file", "", "PEM key of --tls-cert-file. May be the same file.")
	fs.BoolVar(&o.RotateServing, "rotate-server-certificates", false, "Get the serving certificate from the CSR API, and renew it there.")
	fs.StringSliceVar(&o.SANs, "serving-sans", nil, "IP addresses and DNS names to request the serving certificate for. Default: the node IPs.")
	fs.StringVar(&o.ServingSigner, "serving-signer-name", names.ServingSigner, "Signer to ask for the serving certificate. That of rbacgate signer is "+names.OwnSigner+".")

	fs = set.Group("API server and the gate's own credential")
	fs.StringVar(&o.Kubeconfig, "kubeconfig", "", "The API server's address and CA, and the gate's credential. Default: --bootstrap-kubeconfig, else the pod's service account.")
	fs.BoolVar(&o.RotateClient, "rotate-certificates", false, "Act as rbacgate:node:<node>, with a client certificate from the CSR API. Any other credential is then used only to request it.")
	fs.StringVar(&o.BootstrapKubeconfig, "bootstrap-kubeconfig", "", "Credential with which to request the first client certificate. May be deleted afterwards.")
	fs.StringVar(&o.ClientSigner, "client-signer-name", names.ClientSigner, "Signer to ask for the client certificate.")
	fs.StringVar(&o.Node, "node-name", "", "Name of the Node that certificates are requested for.")
	fs.BoolVar(&o.InternalIPsOnly, "internal-ips-only", false, "Read that Node at start, and drop each --node-ip that is not one of its InternalIPs. Until then, serve only /livez and /readyz, unless --cert-dir has the last start's answer. Needs get on nodes.")
	fs.StringVar(&o.CertDir, "cert-dir", "", "Directory that keeps requested certificates, and what a start during an outage needs, across restarts, one for each process. Default: memory only.")
	fs.DurationVar(&o.Lifetime, "certificate-lifetime", 30*24*time.Hour, "Lifetime to request for certificates. The signer may shorten it.")
}

// check first sets the flags that --service-name stands for, unless they were given.
func (o *identityFlags) check(needs identity.Needs, problems *problem.List) {
	if o.Service != "" && !o.set.Changed("rotate-server-certificates") {
		o.RotateServing = true
	}
	if o.Service != "" && !o.set.Changed("serving-signer-name") {
		o.ServingSigner = names.OwnSigner
	}
	o.Validate(needs, problems)
}
