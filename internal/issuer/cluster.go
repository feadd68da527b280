package issuer

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"net/netip"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
)

const (
	apiServicePath   = "/api/v1/namespaces/default/services/kubernetes"
	serviceCIDRsPath = "/apis/networking.k8s.io/v1/servicecidrs"
)

// clusterAddresses are those that belong to no Node, and that no worker may have.
type clusterAddresses struct {
	certificate  *x509.Certificate // the API server's; the signer does not look at it
	apiServer    []string          // of its Service and its endpoints, canonical
	serviceCIDRs []netip.Prefix
}

// maxReadingAge is how long the requests of a burst share one reading.
const maxReadingAge = time.Second

// clusterReader reads the clusterAddresses, for one request at a time.
type clusterReader struct {
	read func(context.Context) (*clusterAddresses, error)

	mu           sync.Mutex
	began, ended time.Time
	last         *clusterAddresses
	err          error
}

// since returns a recent reading that began after that time.
func (c *clusterReader) since(ctx context.Context, after time.Time) (*clusterAddresses, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.began.After(after) || time.Since(c.ended) > maxReadingAge {
		c.began = time.Now()
		c.last, c.err = c.read(ctx)
		c.ended = time.Now()
	}
	return c.last, c.err
}

// readServiceAddresses is all that the signer needs. No client of the API server
// trusts its CA, but a scraper of the API server's Service might.
func readServiceAddresses(ctx context.Context, client *kube.Client) (*clusterAddresses, error) {
	ips, err := readClusterIPs(ctx, client)
	cluster := &clusterAddresses{}
	for _, ip := range ips {
		cluster.apiServer = append(cluster.apiServer, ip.String())
	}
	return cluster, err
}

func readClusterIPs(ctx context.Context, client *kube.Client) ([]netip.Addr, error) {
	var service struct {
		Spec struct{ ClusterIPs []netip.Addr }
	}
	err := client.Get(ctx, apiServicePath, &service)
	return service.Spec.ClusterIPs, err
}

// readClusterAddresses opens a connection of its own, since an old one would
// show the certificate that the API server had then.
func readClusterAddresses(ctx context.Context, config *rest.Config, settings *Settings) (*clusterAddresses, error) {
	peer := &peerRecorder{}
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { peer.next = next; return peer })
	client, err := kube.New(config)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	clusterIPs, err := readClusterIPs(ctx, client)
	if err != nil {
		return nil, err
	}
	if peer.certificate == nil {
		return nil, errors.New("the API server's certificate cannot be seen without https")
	}
	cluster := &clusterAddresses{certificate: peer.certificate}
	if cluster.apiServer, err = readEndpoints(ctx, client); err != nil {
		return nil, err
	}
	for _, ip := range clusterIPs {
		cluster.apiServer = append(cluster.apiServer, ip.String())
	}
	cluster.serviceCIDRs, err = readServiceCIDRs(ctx, client)
	if apierrors.IsNotFound(err) {
		cluster.serviceCIDRs, err = suspectCIDRs(settings, clusterIPs), nil
	}
	return cluster, err
}

func readEndpoints(ctx context.Context, client *kube.Client) (addresses []string, err error) {
	type endpointSlice struct {
		Endpoints []struct{ Addresses []string }
	}
	_, err = kube.List(ctx, client, endpointSlicesPath("default", "kubernetes"), func(slice *endpointSlice) {
		for _, endpoint := range slice.Endpoints {
			for _, address := range endpoint.Addresses {
				addresses = append(addresses, canonical(address))
			}
		}
	})
	return addresses, err
}

func readServiceCIDRs(ctx context.Context, client *kube.Client) (cidrs []netip.Prefix, err error) {
	type serviceCIDR struct {
		Spec struct{ CIDRs []netip.Prefix }
	}
	_, err = kube.List(ctx, client, serviceCIDRsPath, func(item *serviceCIDR) { cidrs = append(cidrs, item.Spec.CIDRs...) })
	return cidrs, err
}

// suspectCIDRs stands in for the Service ranges before Kubernetes 1.33, which
// does not publish them: an allowed range that admits the API server's Service
// admits others too.
func suspectCIDRs(settings *Settings, clusterIPs []netip.Addr) (cidrs []netip.Prefix) {
	for _, ip := range clusterIPs {
		for _, cidr := range settings.allowedCIDRs {
			if cidr.Contains(ip) && !within(settings.deniedCIDRs, ip) {
				cidrs = append(cidrs, cidr)
			}
		}
	}
	return cidrs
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
