package check

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/names"
)

// service is the Service of a gate that has --service-name. The zero value is none.
type service struct{ name, namespace string }

func (s service) String() string { return s.namespace + "/" + s.name }

// serviceNamed returns the Service of the first host name that is one's.
func serviceNamed(hosts ...string) service {
	for _, host := range hosts {
		name, _ := strings.CutSuffix(host, ".cluster.local")
		parts := strings.Split(name, ".") // [HOST.]SERVICE.NAMESPACE.svc
		if n := len(parts); (n == 3 || n == 4) && parts[n-1] == "svc" && isLabel(parts[n-3]) && isLabel(parts[n-2]) {
			return service{parts[n-3], parts[n-2]}
		}
	}
	return service{}
}

// sidecarsOf returns the sidecar that was found or, for a URL, those that ask for its server name.
func (c *cluster) sidecarsOf(ctx context.Context, t target) []*gatePod {
	if t.isSidecar() {
		return []*gatePod{t.gate}
	}
	if c == nil || t.service.name == "" {
		return nil
	}
	// They only sharpen the advice, so those that cannot be listed are done without.
	found, _ := once(c, "sidecars of "+t.service.String(), func() (found []*gatePod, _ error) {
		name := strings.TrimSuffix(t.serverName, ".cluster.local")
		ofOnePod := strings.HasSuffix(name, "."+names.ServiceDNSNames(t.service.name, t.service.namespace)[0])
		err := each(ctx, c, "/api/v1/namespaces/"+t.service.namespace+"/pods", func(p *corev1.Pod) {
			sidecars, _ := sidecarsIn(p)
			for _, s := range sidecars {
				if s.service == t.service && (!ofOnePod || s.serverName == name) && len(found) < maxInNamespace {
					found = append(found, s.gate)
				}
			}
		})
		return found, err
	})
	return found
}

// missingService explains a Service that is known not to exist, or returns nil.
func (c *Checker) missingService(ctx context.Context, s service) *failure {
	if c.cluster == nil || s.name == "" || !apierrors.IsNotFound(c.cluster.find(ctx, "/api/v1/namespaces/"+s.namespace+"/services/"+s.name)) {
		return nil
	}
	return &failure{cause: "there is no Service " + s.String(), advice: "create one that selects the gate's pod, or correct --service-name",
		commands: []string{c.kubectl("expose", "deployment", "DEPLOYMENT", "--namespace="+s.namespace, "--name="+s.name, "--port=PORT")}}
}

// missingBinding explains a sidecar whose account may not create what a gate must, or returns nil.
func (c *Checker) missingBinding(ctx context.Context, pods []*gatePod) *failure {
	for _, p := range pods {
		account := p.account
		if resource := c.cluster.lacks(ctx, accountIdentity(account)); resource != "" {
			subject := account.Namespace + ":" + account.Name
			return &failure{cause: "the service account " + account.Namespace + "/" + account.Name + " may not create " + resource,
				advice:   "bind " + names.SidecarRole + " to it, cluster-wide; the gate tries again within a minute",
				commands: []string{c.kubectl("create", "clusterrolebinding", names.SidecarRole+":"+subject, "--clusterrole="+names.SidecarRole, "--serviceaccount="+subject)}}
		}
	}
	return nil
}

// explainSidecar says why the gates behind a Service have no certificate, in the
// order in which they need things, or returns nil.
func (c *Checker) explainSidecar(ctx context.Context, t target) *failure {
	s, pods := t.service, c.cluster.sidecarsOf(ctx, t)
	if len(pods) == 0 {
		return nil
	}
	if k := c.cluster.controller(ctx, signer); k.absent() { // the role to bind comes with it
		return c.down(k)
	}
	if f := c.missingBinding(ctx, pods); f != nil {
		return f
	}
	if f := c.missingService(ctx, s); f != nil {
		return f
	}
	requests, _ := c.cluster.requestsFor(ctx, s.name)
	for _, p := range pods {
		if r := newestStuck(slices.DeleteFunc(slices.Clone(requests), func(r *request) bool { return r.podUID != p.uid })); r != nil {
			return c.explainRequest(ctx, r, s)
		}
	}
	return nil
}
