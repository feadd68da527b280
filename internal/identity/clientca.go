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
const (
	authenticationConfigMap = "extension-apiserver-authentication"
	authenticationPath      = "/api/v1/namespaces/kube-system/configmaps?fieldSelector=metadata.name%3D" + authenticationConfigMap
)

// ClientCA follows the CAs whose client certificates the API server accepts. On
// k3s and RKE2 those are not the one that it is verified with.
//
// Until they are read it trusts none. The cluster CA cannot stand in: it may be a
// company's, which signs client certificates that mean nothing to the cluster.
type ClientCA struct {
	identity  *Identity
	log       *slog.Logger
	published atomic.Pointer[publishedCA]
	// tried ends once the first read has succeeded or failed.
	tried     context.Context
	markTried func()
}

type publishedCA struct {
	pem string
	// pool is what trusted made of pem and cluster.
	cluster, pool *x509.CertPool
}

// NewClientCA returns one that reads as identity, once it runs.
func NewClientCA(identity *Identity) *ClientCA {
	c := &ClientCA{identity: identity, log: identity.log.With("configmap", "kube-system/"+authenticationConfigMap)}
	c.tried, c.markTried = context.WithCancel(context.Background())
	return c
}

// AwaitFirstRead waits briefly for Run, so that a gate's first callers are not refused.
func (c *ClientCA) AwaitFirstRead() { kube.Sleep(c.tried, 2*time.Second) }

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

// Run follows the ConfigMap until ctx ends. What it last read holds through any failure.
func (c *ClientCA) Run(ctx context.Context) {
	backoff, reported := kube.Backoff{First: 200 * time.Millisecond, Max: time.Minute}, false
	for failures := 0; ; {
		// Each watch opens with the present state, and with the gate's present credential.
		began := time.Now()
		api, _, err := c.identity.ownClient()
		if err == nil {
			_, err = kube.Watch(ctx, api, authenticationPath, "", 5*time.Minute, func(object *struct{ Data map[string]string }, deleted bool) bool {
				if !deleted { // the API server writes it again at once
					c.set(object.Data["client-ca-file"])
				}
				c.markTried()
				return true
			})
		}
		c.markTried()
		if time.Since(began) > backoff.Max {
			failures = 0
		}
		if err == nil {
			continue
		}
		if apierrors.IsForbidden(err) && !reported && c.published.Load() == nil {
			reported, failures = true, 0 // an API server that has just started refuses for a moment
			c.log.Warn("may not read the API server's client CA, so callers need a token",
				"fix", "bind the Role "+authenticationConfigMap+"-reader in kube-system, or give --client-ca-file")
		}
		if api == nil { // no call was made, and the gate's certificate may come at any time
			failures = 0
		} else if c.published.Load() == nil && !apierrors.IsForbidden(err) {
			failures = min(failures, 5) // callers are waiting for the first read
		}
		if !kube.Sleep(ctx, backoff.Delay(failures)) {
			return
		}
		failures++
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
