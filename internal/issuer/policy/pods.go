package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/rbacgate/rbacgate/internal/names"
)

// The rules in this file decide which names are a pod's.

// maxServices bounds the lists that one request costs.
const maxServices = 8

func checkPodBinding(r *Request) error {
	if r.who.podUID == "" || r.who.namespace == "" {
		return errors.New("the token is not bound to a pod; use the one that the kubelet mounts")
	}
	return nil
}

// A pod's address goes to another pod long before the certificate expires.
func checkNoAddresses(r *Request) error {
	if len(r.x509.IPAddresses) > 0 {
		return fmt.Errorf("%.400q gets no IP address; only the signer's --trusted-service-accounts get their node's", r.spec.Username)
	}
	return nil
}

func checkServiceNames(r *Request) error {
	_, err := r.services()
	return err
}

func checkServiceEndpoints(r *Request) error {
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
func (r *Request) services() (services []string, err error) {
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

// Services returns those, in the owner's namespace, whose EndpointSlices a verdict could depend on.
func (r *Request) Services() []string {
	if r.scope != forOwnPod || checkPodBinding(r) != nil {
		return nil
	}
	services, _ := r.services()
	return services
}

// AddEndpoints takes note of one of a Service's slices, and keeps none of it. The
// requester's pod need not be ready, since its probe may go through the gate. It
// is known by its UID: a name or an address may be an earlier pod's.
func (r *Request) AddEndpoints(service string, slice *discoveryv1.EndpointSlice) {
	for _, endpoint := range slice.Endpoints {
		if to := endpoint.TargetRef; to != nil && to.Kind == "Pod" && string(to.UID) == r.who.podUID && !slices.Contains(r.backs, service) {
			r.backs = append(r.backs, service)
		}
	}
}
