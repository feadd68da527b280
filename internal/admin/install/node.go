package install

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/kube/kubeconf"
	"github.com/rbacgate/rbacgate/internal/pki"
)

const lookupTimeout = 30 * time.Second

// node is the name and the addresses that the kubelet will give the sidecars.
type node struct {
	name string
	ips  []netip.Addr
	// hasExternalHostIP says that status.hostIPs holds an ExternalIP besides ips.
	hasExternalHostIP bool
}

// findNode fills in what the settings leave out from the kubelet's certificate and
// its Node. The kubelet's credential is enough for that.
func (r *run) findNode(ctx context.Context, s settings) (node, error) {
	n := node{name: s.nodeName, ips: s.nodeIPs}
	if n.name != "" && len(n.ips) > 0 {
		return n, nil
	}
	config, err := kubeconf.FindConfig(r.disk.path(kubeletKubeconfig))
	if err != nil {
		return n, err
	}
	if n.name == "" {
		if err := rest.LoadTLSFiles(config); err != nil {
			return n, err
		}
		if n.name, err = kubeletName(config.CertData); err != nil {
			return n, fmt.Errorf("%s: %w", kubeletKubeconfig, err)
		}
	}
	if len(n.ips) == 0 {
		n.ips, n.hasExternalHostIP, err = hostIPs(ctx, config, n.name)
	}
	return n, err
}

func kubeletName(certificate []byte) (string, error) {
	chain, err := pki.ParseBundle(certificate)
	if err != nil {
		return "", err
	}
	name, ok := strings.CutPrefix(chain.Certificates[0].Subject.CommonName, "system:node:")
	if !ok {
		return "", fmt.Errorf("its user %q is not a node", name)
	}
	return name, nil
}

// hostIPs returns the first InternalIP of each family. That is what a pod sees as
// status.hostIPs, unless a family has only an ExternalIP, which the kubelet then adds.
func hostIPs(ctx context.Context, config *rest.Config, name string) (ips []netip.Addr, external bool, err error) {
	client, err := kube.New(config)
	if err != nil {
		return nil, false, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var found corev1.Node
	if err := client.Get(ctx, kube.NodesPath+"/"+url.PathEscape(name), &found); err != nil {
		return nil, false, err
	}
	newFamily := func(ip netip.Addr) bool {
		return !slices.ContainsFunc(ips, func(other netip.Addr) bool { return other.Is4() == ip.Is4() })
	}
	for _, ip := range kube.NodeIPs(&found, corev1.NodeInternalIP) {
		if newFamily(ip) {
			ips = append(ips, ip)
		}
	}
	if len(ips) == 0 {
		return nil, false, errors.New("node " + name + " has no InternalIP")
	}
	return ips, slices.ContainsFunc(kube.NodeIPs(&found, corev1.NodeExternalIP), newFamily), nil
}
