package approver

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"net/netip"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
)

const (
	apiServicePath   = "/api/v1/namespaces/default/services/kubernetes"
	apiEndpointsPath = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?labelSelector=kubernetes.io%2Fservice-name%3Dkubernetes"
	serviceCIDRsPath = "/apis/networking.k8s.io/v1/servicecidrs"
)

// clusterAddresses are those that belong to no Node, and that no worker may have.
type clusterAddresses struct {
	certificate  *x509.Certificate // the API server's
	apiServer    []string          // of its Service and its endpoints, canonical
	serviceCIDRs []netip.Prefix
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

	var service struct {
		Spec struct{ ClusterIPs []netip.Addr }
	}
	if err := client.Get(ctx, apiServicePath, &service); err != nil {
		return nil, err
	}
	if peer.certificate == nil {
		return nil, errors.New("the API server's certificate cannot be seen without https")
	}
	cluster := &clusterAddresses{certificate: peer.certificate}
	if cluster.apiServer, err = readEndpoints(ctx, client); err != nil {
		return nil, err
	}
	for _, ip := range service.Spec.ClusterIPs {
		cluster.apiServer = append(cluster.apiServer, ip.String())
	}
	cluster.serviceCIDRs, err = readServiceCIDRs(ctx, client)
	if apierrors.IsNotFound(err) {
		cluster.serviceCIDRs, err = suspectCIDRs(settings, service.Spec.ClusterIPs), nil
	}
	return cluster, err
}

func readEndpoints(ctx context.Context, client *kube.Client) (addresses []string, err error) {
	type endpointSlice struct {
		Endpoints []struct{ Addresses []string }
	}
	_, err = list(ctx, client, apiEndpointsPath, func(slice *endpointSlice) {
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
	_, err = list(ctx, client, serviceCIDRsPath, func(item *serviceCIDR) { cidrs = append(cidrs, item.Spec.CIDRs...) })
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
