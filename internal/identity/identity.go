// Package identity is who the gate itself is: the certificate it serves, the
// API server it trusts, and the credential it shows that server and upstreams.
//
// With --rotate-certificates, the gate's credential is its own client
// certificate and nothing else. Whatever the files hold (a bootstrap token, the
// pod's service account) could obtain that identity anew, so it is sent only to
// the CSR API, and only while the certificate is missing, expired or refused.
package identity

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/certstore"
	"github.com/rbacgate/rbacgate/internal/reload"
	"github.com/rbacgate/rbacgate/internal/rotation"
)

// Identity holds the gate's current credentials. It is safe for concurrent use.
type Identity struct {
	options *Options
	log     *slog.Logger

	// access is nil if the gate has no use for the API server.
	access atomic.Pointer[access]

	// Exactly one of these two is set.
	servingFiles *reload.Value[*tls.Certificate]
	selfSigned   *tls.Certificate

	// serving and client are nil unless their certificate is rotated.
	serving, client *rotation.Rotator

	connectionMu sync.Mutex
	connection   connection
}

// Load reads the credentials that options, already validated, name. It makes no
// network call, and nothing about the certificate directory can make it fail.
func Load(o *Options, needs Needs, files *reload.Poller, log *slog.Logger, metrics prometheus.Registerer) (*Identity, error) {
	i := &Identity{options: o, log: log}
	i.addRotators(needs, metrics)
	if o.usesAPI(needs) {
		if _, err := reload.Watch(files, "API server credentials", i.reloadAccess); err != nil {
			return nil, err
		}
	}
	for _, rotator := range i.rotators() {
		rotator.Follow(files)
	}
	if err := i.loadServing(needs, files); err != nil {
		return nil, err
	}
	metrics.MustRegister(newCollector(i))
	return i, nil
}

func (i *Identity) addRotators(needs Needs, metrics prometheus.Registerer) {
	o := i.options
	results := newRequestCounter()
	metrics.MustRegister(results)
	config := rotation.Config{Store: o.store(), CA: i.ClusterCA, Results: results, Log: i.log}
	if o.rotateServing {
		sans, _ := o.servingSANs(needs)
		config.Request = rotation.Request{Usage: certstore.Serving, Node: o.node, Signer: o.servingSigner, Lifetime: o.lifetime, SANs: sans}
		config.Connect = i.connectForServing
		i.serving = rotation.New(config)
		config.OnChange = i.serving.Reconsider // it may be waiting for the client certificate
	}
	if o.rotateClient {
		config.Request = rotation.Request{Usage: certstore.Client, Node: o.node, Signer: o.clientSigner, Lifetime: o.lifetime}
		config.Connect = i.connectForClient
		i.client = rotation.New(config)
	}
}

func (i *Identity) rotators() []*rotation.Rotator {
	var rotators []*rotation.Rotator
	for _, rotator := range []*rotation.Rotator{i.client, i.serving} {
		if rotator != nil {
			rotators = append(rotators, rotator)
		}
	}
	return rotators
}

func (i *Identity) reloadAccess(read reload.ReadFunc) (*access, error) {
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
	if err := i.options.rememberCluster(loaded); err != nil {
		i.log.Warn("cannot save the API server's address; keep the bootstrap kubeconfig", "error", err)
	}
	for _, rotator := range i.rotators() {
		rotator.Reconsider()
	}
	return loaded, nil
}

func (i *Identity) loadServing(needs Needs, files *reload.Poller) (err error) {
	o := i.options
	if o.certFile != "" {
		i.servingFiles, err = reload.Watch(files, o.certFile, reload.KeyPair(o.certFile, o.keyFile))
		return err
	}
	sans, _ := o.servingSANs(needs)
	if i.selfSigned, err = selfSign(sans, needs.NodeIPs); err != nil {
		return fmt.Errorf("making a self-signed certificate: %w", err)
	}
	if i.serving == nil {
		i.log.Warn("serving a self-signed certificate, which no CA vouches for", "fix", "give --tls-cert-file or --rotate-server-certificates")
	} else if i.serving.Current() == nil {
		i.log.Warn("serving a self-signed certificate until one is issued")
	}
	return nil
}

// Run requests and renews certificates until ctx ends.
func (i *Identity) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, rotator := range i.rotators() {
		running.Go(func() { rotator.Run(ctx) })
	}
	<-ctx.Done()
	running.Wait()
}

// ServingCertificate returns the best certificate there is, and never nil.
func (i *Identity) ServingCertificate() *tls.Certificate {
	if i.servingFiles != nil {
		return i.servingFiles.Get()
	}
	if current := i.serving.Current(); current != nil {
		return current.Pair
	}
	return i.selfSigned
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
	if i.client != nil {
		if err := i.client.Current().Problem(); err != nil {
			return fmt.Errorf("client certificate: %w", err)
		}
	}
	if i.serving != nil {
		if err := i.serving.Current().Problem(); err != nil {
			return fmt.Errorf("serving certificate: %w", err)
		}
	}
	return nil
}
