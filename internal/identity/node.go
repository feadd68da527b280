package identity

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/kube"
)

// ServedIPs returns those of the node IPs that the gate is to serve. A pod's
// status.hostIPs has an ExternalIP for each family in which its Node has no
// InternalIP, and only the Node tells them apart. So with --internal-ips-only
// this waits until it has read the Node: to guess would open a public port.
//
// If the first read fails, the last start's answer in the certificate directory
// stands. Without one, meanwhile runs until a read succeeds.
func (o *Options) ServedIPs(ctx context.Context, ips []netip.Addr, log *slog.Logger, meanwhile func(context.Context)) ([]netip.Addr, error) {
	if !o.InternalIPsOnly {
		return ips, nil
	}
	backoff := kube.Backoff{First: 200 * time.Millisecond, Max: 10 * time.Second}
	node, err := o.readNode(ctx)
	if err != nil {
		if served := o.recallServed(ips); len(served) > 0 {
			log.Warn("cannot read the Node, so the addresses of the last start are served", "node", o.Node, "error", err)
			return served, nil
		}
		waiting, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { meanwhile(waiting) })
	}
	for failures := 0; err != nil; failures++ {
		log.Warn("cannot read the Node, so only /livez is served", "node", o.Node, "error", err)
		if !kube.Sleep(ctx, backoff.Delay(failures)) {
			return nil, ctx.Err()
		}
		node, err = o.readNode(ctx)
	}

	var served []netip.Addr
	for _, ip := range ips {
		if slices.Contains(kube.NodeIPs(node, corev1.NodeInternalIP), ip.WithZone("")) {
			served = append(served, ip)
		} else {
			log.Info("not serving an address that is no InternalIP of the Node", "ip", ip)
		}
	}
	if err := o.rememberServed(ips, served); err != nil {
		log.Warn("cannot save the Node's addresses for a start during an outage", "error", err)
	}
	if len(served) == 0 {
		return nil, fmt.Errorf("--internal-ips-only: none of %v is an InternalIP of Node %s; give the kubelet a --node-ip, "+
			"or to serve an ExternalIP, set the chart's daemonSets.externalIPs", ips, o.Node)
	}
	return served, nil
}

func (o *Options) rememberServed(ips, served []netip.Addr) error {
	if o.CertDir == "" {
		return nil
	}
	var lines strings.Builder
	for _, ip := range served {
		lines.WriteString(ip.String() + "\n")
	}
	return o.dir().InternalIPs(o.Node, fmt.Sprint(ips)).Save(lines.String())
}

func (o *Options) recallServed(ips []netip.Addr) []netip.Addr {
	if o.CertDir == "" {
		return nil
	}
	lines, _ := o.dir().InternalIPs(o.Node, fmt.Sprint(ips)).Load() // then none is known
	return slices.DeleteFunc(slices.Clone(ips), func(ip netip.Addr) bool { return !slices.Contains(strings.Fields(lines), ip.String()) })
}

// readNode acts with the credential in the files, since the gate has yet to request any other.
func (o *Options) readNode(ctx context.Context) (*corev1.Node, error) {
	a, err := o.loadAccess(files.Read)
	if err != nil {
		return nil, err
	}
	defer a.api.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var node corev1.Node
	return &node, a.api.Get(ctx, kube.NodesPath+"/"+o.Node, &node)
}

// Unplaced is the identity of a gate that has yet to read its Node. It is never ready.
type Unplaced struct{ pair *tls.Certificate }

var errUnplaced = errors.New("the Node is not read yet")

// NewUnplaced makes its self-signed certificate.
func NewUnplaced(ip netip.Addr) (Unplaced, error) {
	pair, err := selfSign(sans{}, []netip.Addr{ip})
	return Unplaced{pair}, err
}

// ServingCertificate is self-signed.
func (u Unplaced) ServingCertificate() *tls.Certificate { return u.pair }

// UpstreamCredential always fails.
func (Unplaced) UpstreamCredential() (*tls.Certificate, string, error) { return nil, "", errUnplaced }

// Ready always fails.
func (Unplaced) Ready() error { return errUnplaced }
