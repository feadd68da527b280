// Package identity is who the gate itself is: the certificate it serves, the
// API server it trusts, and the credential it shows that server and upstreams.
//
// With --rotate-certificates, the gate's credential is its own client
// certificate and nothing else. Whatever the files hold (a bootstrap token, the
// pod's service account) could obtain that identity anew, so it is sent only to
// the CSR API, and only while the certificate is missing, expired or refused.
// The one exception is the read of the Node at start, for --internal-ips-only.
package identity

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/rotation"
)

// Identity holds the gate's current credentials. It is safe for concurrent use.
type Identity struct {
	options *Options
	log     *slog.Logger

	// access is nil if the gate has no use for the API server.
	access atomic.Pointer[access]

	servingSources, clientSources sources

	// rotators are those of the sources, and client the one for the client certificate, or nil.
	rotators []*rotation.Rotator
	client   *rotation.Rotator

	connectionMu sync.Mutex
	connection   connection
}

// Load reads the credentials that options, already validated, name. It makes no
// network call, and nothing about the certificate directory can make it fail.
func Load(o *Options, needs Needs, poller *files.Poller, log *slog.Logger, metrics prometheus.Registerer) (*Identity, error) {
	i := &Identity{options: o, log: log}
	poller.Each((&upkeep{Identity: i}).poll)
	if o.usesAPI(needs) {
		if _, err := files.Watch(poller, "API server credentials", i.reloadAccess); err != nil {
			return nil, err
		}
	}
	i.addRotators(needs, metrics)
	for _, rotator := range i.rotators {
		rotator.Follow(poller)
	}
	if i.client == nil {
		i.clientSources = sources{fromFiles(i.fileCertificate)}
	}
	if err := i.addServing(needs, poller); err != nil {
		return nil, err
	}
	metrics.MustRegister(newCollector(i))
	return i, nil
}

func (i *Identity) addRotators(needs Needs, metrics prometheus.Registerer) {
	o := i.options
	results := newRequestCounter()
	metrics.MustRegister(results)
	config := rotation.Config{Store: o.store(), CA: i.ClusterCA, NoCredentialFix: o.bootstrapFix(), Results: results, Log: i.log}
	if o.rotateServing {
		config.Request = i.servingRequest(needs)
		config.Connect = i.connectForServing
		serving := rotation.New(config)
		i.servingSources, i.rotators = sources{fromCSR{serving}}, append(i.rotators, serving)
		config.OnChange = serving.Reconsider // it may be waiting for the client certificate
	}
	if o.rotateClient {
		config.Request = rotation.Request{Usage: certdir.Client, Node: o.node, Signer: o.clientSigner, Lifetime: o.lifetime}
		config.Connect = i.connectForClient
		i.client = rotation.New(config)
		i.clientSources, i.rotators = sources{fromCSR{i.client}}, append(i.rotators, i.client)
	}
}

// servingRequest says what scrapers will verify. A Service is in the namespace of the
// gate's account, since that is the only one for which the signer would sign.
func (i *Identity) servingRequest(needs Needs) rotation.Request {
	o := i.options
	request := rotation.Request{Usage: certdir.Serving, Signer: o.servingSigner, Lifetime: o.lifetime}
	if o.service == "" {
		request.Node = o.node
		request.SANs, _ = o.servingSANs(needs)
		return request
	}
	request.Service, request.Namespace = o.service, i.access.Load().account().Namespace
	request.SANs.DNSNames = names.ServiceDNSNames(request.Service, request.Namespace)
	return request
}

func (i *Identity) reloadAccess(read files.ReadFunc) (*access, error) {
	loaded, err := i.options.loadAccess(read)
	if err != nil {
		return nil, err
	}
	old := i.access.Load()
	if old != nil {
		// A kubeconfig cut short still parses, since its users come last.
		if old.user != nil && loaded.user == nil && !i.options.rotateClient {
			return nil, errors.New("the new kubeconfig has no credential")
		}
		loaded.inherit(old)
		defer old.api.Close()
	}
	i.access.Store(loaded)
	if loaded.caWarning != nil {
		i.log.Warn("a CA bundle has faults", "file", "the API server's CA in "+cmp.Or(i.options.kubeconfig, i.options.bootstrapKubeconfig, i.options.serviceAccountDir), "error", loaded.caWarning)
	}
	if loaded.remember && loaded.user != nil {
		if err := saveCluster(i.options.store(), loaded); err != nil {
			i.log.Warn("cannot save the API server's address; keep the bootstrap kubeconfig", "error", err)
		}
	}
	for _, rotator := range i.rotators {
		rotator.Reconsider()
	}
	return loaded, nil
}

// addServing completes the sources with one that always has a certificate.
func (i *Identity) addServing(needs Needs, poller *files.Poller) error {
	o := i.options
	if o.certFile != "" {
		pair, err := files.Watch(poller, o.certFile, files.KeyPair(o.certFile, o.keyFile))
		i.servingSources = sources{fromFiles(pair.Get)}
		return err
	}
	if needs.Plaintext {
		return nil
	}
	if !o.rotateServing {
		i.log.Warn("serving a self-signed certificate, which no CA vouches for", "fix", "give --service-name, --tls-cert-file or --rotate-server-certificates")
	} else if i.ServingCertificate() == nil {
		i.log.Warn("serving a self-signed certificate until one is issued")
	}
	pair, err := selfSign(i.servingRequest(needs).SANs, needs.NodeIPs)
	if err != nil {
		return fmt.Errorf("making a self-signed certificate: %w", err)
	}
	i.servingSources = append(i.servingSources, selfSigned{pair})
	return nil
}

// Run requests and renews certificates until ctx ends.
func (i *Identity) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, rotator := range i.rotators {
		running.Go(func() { rotator.Run(ctx) })
	}
	<-ctx.Done()
	running.Wait()
}

// ServingCertificate returns the best certificate there is. It is never nil
// unless Needs.Plaintext was set.
func (i *Identity) ServingCertificate() *tls.Certificate {
	_, pair, _ := i.servingSources.current()
	return pair
}

// ClusterCA returns the CA that the API server is verified with, or nil if none
// is given. The pointer changes only when the CA does.
func (i *Identity) ClusterCA() *x509.CertPool {
	if a := i.access.Load(); a != nil {
		return a.ca
	}
	return nil
}

// Ready returns nil while every certificate that the gate must request is good.
func (i *Identity) Ready() error {
	if err := i.clientSources.ready(); err != nil {
		return fmt.Errorf("client certificate: %w", err)
	}
	if err := i.servingSources.ready(); err != nil {
		return fmt.Errorf("serving certificate: %w", err)
	}
	return nil
}
