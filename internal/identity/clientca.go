package identity

import (
	"cmp"
	"context"
	"crypto/x509"
	"log/slog"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/pki"
)

// The API server publishes here the CAs whose client certificates it accepts.
const authenticationConfigMap = "extension-apiserver-authentication"

// ClientCA follows the CAs whose client certificates the API server accepts. On
// k3s and RKE2 those are not the one that it is verified with. It is a Source.
//
// Until they are read it trusts none. The cluster CA cannot stand in: it may be a
// company's, which signs client certificates that mean nothing to the cluster.
type ClientCA struct {
	identity  *Identity
	log       *slog.Logger
	published atomic.Pointer[publishedCA]
	// refused says that the lack of a right has been reported.
	refused bool
}

type publishedCA struct {
	pem string
	// pool is what trusted made of pem and cluster.
	cluster, pool *x509.CertPool
}

// NewClientCA returns one that has read nothing yet.
func NewClientCA(identity *Identity) *ClientCA {
	return &ClientCA{identity: identity, log: identity.log.With("configmap", "kube-system/"+authenticationConfigMap)}
}

// Pool returns the CAs, or nil for none. The pointer changes only when they do.
func (c *ClientCA) Pool() *x509.CertPool {
	published, cluster := c.published.Load(), c.identity.clusterCA()
	if published == nil {
		return nil
	}
	if published.cluster != cluster {
		next := &publishedCA{published.pem, cluster, c.trusted(published.pem, cluster)}
		c.published.CompareAndSwap(published, next)
		return next.pool
	}
	return published.pool
}

// trusted returns the published CAs, or nil if there are none. The API server only ever
// adds to those, so one that was replaced stays until it expires. Where the cluster CA
// is among them, it tells which are current, and only the ones that chain to it count.
func (c *ClientCA) trusted(pem string, cluster *x509.CertPool) *x509.CertPool {
	published, err := pki.ParseBundle([]byte(pem))
	if published.Warning != nil {
		c.log.Warn("a CA bundle has faults", "error", published.Warning)
	}
	if err != nil {
		return nil
	}
	all, current := published.Pool(), x509.NewCertPool()
	options := x509.VerifyOptions{Roots: cmp.Or(cluster, x509.NewCertPool()), Intermediates: all, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	var others []string
	hasClusterCA := false
	for _, ca := range published.Certificates {
		if chains, err := ca.Verify(options); err != nil {
			others = append(others, ca.Subject.String())
		} else {
			current.AddCert(ca)
			hasClusterCA = hasClusterCA || len(chains[0]) == 1
		}
	}
	if !hasClusterCA {
		return all
	}
	if len(others) > 0 {
		c.log.Info("not trusting client CAs that do not chain to the cluster CA", "subjects", others, "fix", "if callers use one, give --client-ca-file")
	}
	return current
}

func (c *ClientCA) watch(ctx context.Context, api *kube.Client, timeout time.Duration, read func()) error {
	_, err := kube.Watch(ctx, api, configMapPath("kube-system", authenticationConfigMap), "", timeout, func(object *configMap, deleted bool) bool {
		if !deleted { // the API server writes it again at once
			c.set(object.Data["client-ca-file"])
		}
		read()
		return true
	})
	return err
}

func (c *ClientCA) failed(err error) {
	if apierrors.IsForbidden(err) && !c.refused && c.published.Load() == nil {
		c.refused = true
		c.log.Warn("may not read the API server's client CA, so callers need a token",
			"fix", "bind the Role "+authenticationConfigMap+"-reader in kube-system, or give --client-ca-file")
	}
}

func (c *ClientCA) set(pem string) {
	if old := c.published.Load(); old != nil && old.pem == pem {
		return
	}
	cluster := c.identity.clusterCA()
	next := &publishedCA{pem, cluster, c.trusted(pem, cluster)}
	c.published.Store(next)
	if next.pool == nil {
		c.log.Info("the API server has no client CA, so callers need a token")
	} else {
		c.log.Info("loaded the API server's client CA")
	}
}
