package issuer

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

// The rules in this file decide which names are a pod's.

// maxServices bounds the lists that one request costs.
const maxServices = 8

func checkPodBinding(r *request) error {
	if r.who.podUID == "" || r.who.namespace == "" {
		return errors.New("the token is not bound to a pod; use the one that the kubelet mounts")
	}
	return nil
}

// A pod's address goes to another pod long before the certificate expires.
func checkNoAddresses(r *request) error {
	if len(r.x509.IPAddresses) > 0 {
		return fmt.Errorf("%.400q gets no IP address; only the signer's --trusted-service-accounts get their node's", r.spec.Username)
	}
	return nil
}

func checkServiceNames(r *request) error {
	_, err := r.services()
	return err
}

func checkServiceEndpoints(r *request) error {
	services, _ := r.services()
	for _, service := range services {
		if !slices.Contains(r.backs, service) {
			return fmt.Errorf("the pod is not an endpoint of the Service %s/%s; create that, with a selector that matches the pod", r.who.namespace, service)
		}
	}
	return nil
}

// services returns the Services in the requester's namespace that the requested
// names stand for, or none if any name is something else.
func (r *request) services() (services []string, err error) {
	for _, name := range r.x509.DNSNames {
		service, _, _ := strings.Cut(name, ".")
		switch {
		case !isDNSLabel(service) || !slices.Contains(names.ServiceDNSNames(service, r.who.namespace), name):
			return nil, fmt.Errorf("%.300q is not SERVICE.%s.svc, with or without .cluster.local; a pod gets only names of its own namespace", name, r.who.namespace)
		case service == "kubernetes" && r.who.namespace == "default":
			return nil, fmt.Errorf("%s is the API server's name", name)
		case !slices.Contains(services, service):
			services = append(services, service)
		}
	}
	if len(services) > maxServices {
		return nil, fmt.Errorf("one certificate can name at most %d Services", maxServices)
	}
	return services, nil
}

// backedServices returns those of the requested Services whose EndpointSlices hold
// the requester's pod. It need not be ready, since its probe may go through the
// gate. It is known by its UID: a name or an address may be an earlier pod's.
func backedServices(ctx context.Context, client *kube.Client, r *request) (backs []string, err error) {
	type endpointSlice struct {
		Endpoints []struct{ TargetRef kube.ObjectReference }
	}
	services, _ := r.services()
	for _, service := range services {
		_, err := kube.List(ctx, client, endpointSlicesPath(r.who.namespace, service), func(slice *endpointSlice) {
			for _, endpoint := range slice.Endpoints {
				if endpoint.TargetRef.Kind == "Pod" && endpoint.TargetRef.UID == r.who.podUID && !slices.Contains(backs, service) {
					backs = append(backs, service)
				}
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return backs, nil
}

func endpointSlicesPath(namespace, service string) string {
	return "/apis/discovery.k8s.io/v1/namespaces/" + namespace + "/endpointslices?labelSelector=" + url.QueryEscape("kubernetes.io/service-name="+service)
}
