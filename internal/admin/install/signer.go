package install

import (
	"context"
	"errors"
	"fmt"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/kube/kubeconf"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/problem"
)

// settleSigner gives a sidecar the signer's namespace, unless it has one or is to have none.
// Whoever owns that namespace reads the metrics, so there is no default. A sidecar
// without one still takes tokens, so a failure to find it stops nothing.
func (r *run) settleSigner(s *sidecar, last settings, find func() (string, error)) error {
	var problems problem.List
	var err error
	switch {
	case !s.own || s.noSigner || last.signerNamespace != "":
	case r.options.Image == "" && s.signerNamespace != "":
		problems.AddAs(problem.Missing, "--signer-namespace", s.signerNamespace, "needs --image, since "+s.image+" may be too old to have that flag",
			"name the image of this release, even if it is the one that runs")
	case r.options.Image == "":
		err = errors.New("it is added only when --image is given")
	case s.signerNamespace == "":
		s.signerNamespace, err = find()
	}
	if err != nil {
		r.say("%s: warning: it has no --signer-namespace, and so refuses the monitors' certificate: %v.\n"+
			"Give --image and --signer-namespace=NAMESPACE or, for tokens alone, --signer-namespace=", s.name, err)
	}
	return problems.Err()
}

// findSigner returns the namespace that holds the signer's rights. Only an
// administrator can write that binding, and the kubelet may not read it.
func (r *run) findSigner(ctx context.Context) (string, error) {
	config, err := kubeconf.FindConfig(r.disk.path(adminKubeconfig))
	if err != nil {
		return "", err
	}
	client, err := kube.New(config)
	if err != nil {
		return "", err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	namespaces, err := kube.BoundNamespaces(ctx, client, names.Signer)
	if err != nil {
		return "", err
	}
	if len(namespaces) != 1 {
		return "", fmt.Errorf("the ClusterRoleBinding %s has service accounts of %d namespaces", names.Signer, len(namespaces))
	}
	return namespaces[0], nil
}
