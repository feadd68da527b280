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
	_, err := r.claims()
	return err
}

func checkServiceEndpoints(r *Request) error {
	claims, _ := r.claims()
	for _, c := range claims {
		switch {
		case r.proven[c]:
		case c.host == "":
			return fmt.Errorf("the pod is not an endpoint of the Service %s/%s; create that, with a selector that matches the pod", r.who.namespace, c.service)
		default:
			return fmt.Errorf("the pod is not the endpoint with the hostname %[1]s in the Service %[2]s/%[3]s; "+
				"a StatefulSet needs serviceName: %[3]s, and any other pod hostname: %[1]s and subdomain: %[3]s", c.host, r.who.namespace, c.service)
		}
	}
	return nil
}

// claim is what a name says of the requester's pod: that it is an endpoint of the
// Service, and unless host is empty, that this endpoint has that hostname.
type claim struct{ host, service string }

// claimOf reads [HOST.]SERVICE.NAMESPACE.svc[.cluster.local].
func claimOf(name, namespace string) (c claim, ok bool) {
	prefix, ok := strings.CutSuffix(strings.TrimSuffix(name, ".cluster.local"), "."+namespace+".svc")
	c.host, c.service = names.SplitServiceName(prefix)
	return c, ok && isDNSLabel(c.service) && (c.host == "" || isDNSLabel(c.host))
}

// claims returns those of the requested names, or none if any name is something else.
func (r *Request) claims() (claims []claim, err error) {
	own := 0
	for _, name := range r.x509.DNSNames {
		c, ok := claimOf(name, r.who.namespace)
		switch {
		case !ok:
			return nil, fmt.Errorf("%.300q is not [HOSTNAME.]SERVICE.%s.svc, with or without .cluster.local; a pod gets only names of its own namespace", name, r.who.namespace)
		case c.service == "kubernetes" && r.who.namespace == "default":
			return nil, fmt.Errorf("%s is the API server's name", name)
		case slices.Contains(claims, c):
			continue
		case c.host != "":
			own++
		}
		if claims = append(claims, c); own > 1 || len(claims)-own > maxServices {
			return nil, fmt.Errorf("one certificate can name at most %d Services and one pod", maxServices)
		}
	}
	return claims, nil
}

// Services returns those, in the owner's namespace, whose EndpointSlices a verdict could depend on.
func (r *Request) Services() (services []string) {
	if r.scope != forOwnPod || checkPodBinding(r) != nil {
		return nil
	}
	claims, _ := r.claims()
	for _, c := range claims {
		if !slices.Contains(services, c.service) {
			services = append(services, c.service)
		}
	}
	return services
}

// AddEndpoints takes note of one of a Service's slices, and keeps none of it. The
// requester's pod need not be ready, since its probe may go through the gate. It
// is known by its UID: a name or an address may be an earlier pod's.
func (r *Request) AddEndpoints(service string, slice *discoveryv1.EndpointSlice) {
	claims, _ := r.claims()
	for _, endpoint := range slice.Endpoints {
		if to := endpoint.TargetRef; to == nil || to.Kind != "Pod" || string(to.UID) != r.who.podUID {
			continue
		}
		for _, c := range claims {
			if c.service == service && (c.host == "" || endpoint.Hostname != nil && *endpoint.Hostname == c.host) {
				r.proven[c] = true
			}
		}
	}
}
