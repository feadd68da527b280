package check

import (
	"context"
	"crypto/x509"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
)

// authority is the CAs that a target is verified with.
type authority struct {
	pool *x509.CertPool // nil for the system's
	name string
}

// lacksCA reports whether a namespace is known to have no ConfigMap for the signer to fill.
func (c *cluster) lacksCA(ctx context.Context, namespace string) bool {
	return apierrors.IsNotFound(c.find(ctx, "/api/v1/namespaces/"+namespace+"/configmaps/"+names.CA))
}

// ownAuthority returns the signer's CA, or why it cannot be had.
func (c *Checker) ownAuthority(ctx context.Context) (authority, *failure) {
	if c.cluster == nil {
		return authority{}, c.giveCA("there is no kubeconfig to find it with")
	}
	k := c.cluster.controller(ctx, signer)
	if k.namespace == "" && k.err != nil {
		return authority{}, c.giveCA(k.err.Error())
	}
	if k.namespace == "" {
		return authority{}, c.down(k)
	}
	name := "the ConfigMap " + k.namespace + "/" + names.CA
	// The bundle comes from the signer's own namespace, and from no other.
	pool, err := once(c.cluster, name, func() (*x509.CertPool, error) {
		data, err := c.cluster.configMap(ctx, k.namespace, names.CA)
		if bundle, unusable := pki.ParseBundle([]byte(data[names.CABundleKey])); unusable == nil {
			return bundle.Pool(), nil
		}
		return nil, err
	})
	switch {
	case apierrors.IsNotFound(err):
		return authority{}, c.missingRecord(k)
	case err != nil:
		return authority{}, c.giveCA(err.Error())
	case pool != nil:
		return authority{pool, "the CA in " + name}, nil
	}
	if f := c.down(k); f != nil {
		return authority{}, f.after(name + " holds no CA, and ")
	}
	return authority{}, &failure{cause: name + " holds no CA", advice: "see what the signer says", commands: []string{c.on(k, "logs", "--tail=20")}}
}

func (c *Checker) giveCA(why string) *failure {
	again := c.given
	again.CAFile = "ca.crt"
	return &failure{cause: "the signer's CA cannot be read: " + why, advice: "take it from the ConfigMap " + names.CA + " in a namespace of yours",
		commands: []string{c.kubectl("get", "configmap", names.CA, "--namespace=NAMESPACE", `--output=jsonpath={.data.ca\.crt}`) + " > ca.crt", again.commandLine()}}
}

func (c *Checker) missingRecord(k *controller) *failure {
	return c.createConfigMap(k.namespace, "the ConfigMap "+k.namespace+"/"+names.CA+" is missing, and the signer signs nothing without it")
}

func (c *Checker) createConfigMap(namespace, cause string) *failure {
	return &failure{cause: cause, advice: "create it empty, and the signer fills it",
		commands: []string{c.kubectl("create", "configmap", names.CA, "--namespace="+namespace)}}
}

// checkScrapersCA warns if the namespace of the scraper's account has no copy of the
// signer's CA. That is no failure, since a scraper can be given it in other ways.
func (c *Checker) checkScrapersCA(ctx context.Context, reports []report) []finding {
	namespace := c.credential.account.Namespace
	if c.cluster == nil || c.given.CAFile != "" || !isLabel(namespace) ||
		!slices.ContainsFunc(reports, func(r report) bool { return r.target.own && r.passed[trust] != "" }) {
		return nil
	}
	if !c.cluster.lacksCA(ctx, namespace) {
		return nil
	}
	return []finding{{"scraper-ca", "the scraper's CA", statusWarn, c.createConfigMap(namespace,
		"the namespace "+namespace+" has no ConfigMap "+names.CA+", from which a scraper there would verify these gates")}}
}
