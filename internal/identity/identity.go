package identity

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/kube"
)

// Identity holds the gate's current credentials. It is safe for concurrent use.
type Identity struct {
	options *Options
	log     *slog.Logger
	connect func(credentials) (*kube.Client, error)

	// access is nil if the gate has no use for the API server.
	access atomic.Pointer[access]

	// Each of these is nil unless the gate requests that certificate.
	serving, client *keeper
	// servingFile is nil unless the options name one.
	servingFile *files.Value[*tls.Certificate]
	// selfSigned is the last resort, with which probes still work.
	selfSigned *tls.Certificate

	// signerCAs is the last bundle, not empty, that a Signer has read. Each is a new pointer.
	signerCAs atomic.Pointer[x509.CertPool]

	connectionMu sync.Mutex
	connection   connection
}

// Load reads the credentials that options, already validated, name. It makes no
// network call, and nothing about the certificate directory can make it fail.
func Load(o *Options, needs Needs, poller *files.Poller, log *slog.Logger, metrics prometheus.Registerer) (*Identity, error) {
	i := &Identity{options: o, log: log, connect: credentials.connect}
	if o.usesAPI(needs) {
		poller.Each((&upkeep{Identity: i}).poll)
		if _, err := files.Watch(poller, "API server credentials", i.reloadAccess); err != nil {
			return nil, err
		}
	}
	results := newRequestCounter()
	if o.RotateClient {
		i.client = newKeeper(i, o.clientRequest(), results)
	}
	serving := o.servingRequest(needs, i.access.Load().account().Namespace)
	if o.RotateServing {
		i.serving = newKeeper(i, serving, results)
	}
	for _, k := range i.keepers() {
		k.takeStock()
	}
	poller.Each(i.wake)

	var err error
	switch {
	case o.CertFile != "":
		i.servingFile, err = files.Watch(poller, o.CertFile, files.KeyPair(o.CertFile, o.KeyFile))
	case !needs.Plaintext:
		i.warnOfSelfSigned()
		i.selfSigned, err = selfSign(serving.sans, needs.NodeIPs)
	}
	if err != nil {
		return nil, err
	}
	metrics.MustRegister(results, newCollector(i))
	return i, nil
}

func (i *Identity) warnOfSelfSigned() {
	if i.serving == nil {
		i.log.Warn("serving a self-signed certificate, which no CA vouches for", "fix", "give --service-name, --tls-cert-file or --rotate-server-certificates")
	} else if i.serving.certificate() == nil {
		i.log.Warn("serving a self-signed certificate until one is issued")
	}
}

func (i *Identity) keepers() (all []*keeper) {
	for _, k := range []*keeper{i.client, i.serving} {
		if k != nil {
			all = append(all, k)
		}
	}
	return all
}

// wake has every keeper look again. It is all that anything tells a keeper, and is
// never wrong to call: each finds out for itself what has changed.
func (i *Identity) wake() {
	for _, k := range i.keepers() {
		k.wake()
	}
}

// Run requests and renews certificates until ctx ends.
func (i *Identity) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, k := range i.keepers() {
		running.Go(func() { k.run(ctx) })
	}
	running.Wait()
}

// ServingCertificate returns the best certificate there is. It is never nil
// unless Needs.Plaintext was set.
func (i *Identity) ServingCertificate() *tls.Certificate {
	if issued := i.serving.certificate(); issued != nil {
		return issued.pair
	}
	return i.unrequestedServing()
}

func (i *Identity) unrequestedServing() *tls.Certificate {
	if i.servingFile != nil {
		return i.servingFile.Get()
	}
	return i.selfSigned
}

// clusterCA returns the CA that the API server is verified with, or nil if none
// is given. The pointer changes only when the CA does.
func (i *Identity) clusterCA() *x509.CertPool {
	if a := i.access.Load(); a != nil {
		return a.ca
	}
	return nil
}

// Ready returns nil while every certificate that the gate must request is good.
func (i *Identity) Ready() error {
	for _, k := range i.keepers() {
		if err := k.certificate().problem(); err != nil {
			return fmt.Errorf("%s certificate: %w", k.request.usage, err)
		}
	}
	return nil
}
