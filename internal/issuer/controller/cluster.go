package controller

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/issuer/policy"
	"github.com/rbacgate/rbacgate/internal/kube"
)

const (
	apiServicePath   = "/api/v1/namespaces/default/services/kubernetes"
	serviceCIDRsPath = "/apis/networking.k8s.io/v1/servicecidrs"
)

// A ClusterReader reads the addresses that no worker may have. It is never called twice at once.
type ClusterReader func(context.Context) (*policy.ClusterAddresses, error)

// maxReadingAge is how long the requests of a burst share one reading.
const maxReadingAge = time.Second

// sharedReading calls a ClusterReader for one request at a time.
type sharedReading struct {
	read ClusterReader

	mu           sync.Mutex
	began, ended time.Time
	last         *policy.ClusterAddresses
	err          error
}

// since returns a recent reading that began after that time.
func (c *sharedReading) since(ctx context.Context, after time.Time) (*policy.ClusterAddresses, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.began.After(after) || time.Since(c.ended) > maxReadingAge {
		c.began = time.Now()
		c.last, c.err = c.read(ctx)
		c.ended = time.Now()
	}
	return c.last, c.err
}

// ReadAPIService reads the addresses of the API server's Service, which is enough
// for a CA that no client of the API server trusts, but a scraper of that Service might.
func ReadAPIService(client *kube.Client) ClusterReader {
	return func(ctx context.Context) (*policy.ClusterAddresses, error) {
		var service corev1.Service
		err := client.Get(ctx, apiServicePath, &service)
		return &policy.ClusterAddresses{APIServer: service.Spec.ClusterIPs}, err
	}
}

// ReadAllAddresses also reads the API server's certificate and endpoints, and the
// Services' ranges. Each reading opens a connection of its own, since an old one
// would show the certificate that the API server had then.
func ReadAllAddresses(config *rest.Config) ClusterReader {
	return func(ctx context.Context) (*policy.ClusterAddresses, error) {
		peer, own := &peerRecorder{}, rest.CopyConfig(config)
		own.Wrap(func(next http.RoundTripper) http.RoundTripper { peer.next = next; return peer })
		client, err := kube.New(own)
		if err != nil {
			return nil, err
		}
		defer client.Close()

		cluster, err := ReadAPIService(client)(ctx)
		if err != nil {
			return nil, err
		}
		if cluster.Certificate = peer.certificate; cluster.Certificate == nil {
			return nil, errors.New("the API server's certificate cannot be seen without https")
		}
		if err := addServiceRanges(ctx, client, cluster); err != nil {
			return nil, err
		}
		_, err = kube.List(ctx, client, endpointSlicesPath("default", "kubernetes"), func(slice *discoveryv1.EndpointSlice) {
			for _, endpoint := range slice.Endpoints {
				cluster.APIServer = append(cluster.APIServer, endpoint.Addresses...)
			}
		})
		return cluster, err
	}
}

// addServiceRanges falls back on the addresses that cluster has so far, which must be a Service's.
func addServiceRanges(ctx context.Context, client *kube.Client, cluster *policy.ClusterAddresses) error {
	// One field is not worth linking its API group.
	type serviceCIDR struct {
		Spec struct{ CIDRs []netip.Prefix }
	}
	_, err := kube.List(ctx, client, serviceCIDRsPath, func(item *serviceCIDR) {
		cluster.ServiceCIDRs = append(cluster.ServiceCIDRs, item.Spec.CIDRs...)
	})
	if !apierrors.IsNotFound(err) {
		return err
	}
	for _, address := range cluster.APIServer {
		ip, err := netip.ParseAddr(address)
		if err != nil {
			return err
		}
		cluster.ServiceIPs = append(cluster.ServiceIPs, ip)
	}
	return nil
}

func endpointSlicesPath(namespace, service string) string {
	return "/apis/discovery.k8s.io/v1/namespaces/" + namespace + "/endpointslices?labelSelector=" + url.QueryEscape(discoveryv1.LabelServiceName+"="+service)
}

// peerRecorder keeps the server's certificate. It serves one request at a time.
type peerRecorder struct {
	next        http.RoundTripper
	certificate *x509.Certificate
}

func (p *peerRecorder) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := p.next.RoundTrip(request)
	if err == nil && response.TLS != nil {
		p.certificate = response.TLS.PeerCertificates[0]
	}
	return response, err
}
