package identity

import (
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
)

// remindEvery is how often a fault that needs a person is logged again.
const remindEvery = time.Hour

// upkeep looks, at each poll, for what would go unnoticed until the next start or scrape.
type upkeep struct {
	*Identity
	// The last time that each fault was logged.
	unmended, expired time.Time
}

func (u *upkeep) poll() {
	a := u.access.Load()
	if a == nil {
		return
	}
	// A directory that was removed whole is not brought back.
	if store := u.options.store(); store != nil && u.options.rotates() && store.Exists() {
		if err := u.mend(store, a); err != nil && remind(&u.unmended) {
			u.log.Warn("cannot repair the certificate directory, so the next start may fail", "error", err)
		}
	}
	if cert := u.fileCertificate(); cert != nil && time.Now().After(cert.Leaf.NotAfter) && remind(&u.expired) {
		u.log.Error("the gate's client certificate has expired", "expired", cert.Leaf.NotAfter,
			"fix", "in a static pod, run rbacgate install again; else put a new certificate in "+u.options.kubeconfig+"; neither needs a restart")
	}
}

func remind(last *time.Time) bool {
	if time.Since(*last) < remindEvery {
		return false
	}
	*last = time.Now()
	return true
}

// mend writes again the files that the rotators do not look after.
func (u *upkeep) mend(store *certdir.Store, a *access) error {
	mended, err := store.MendMarker()
	if err != nil {
		return err
	}
	if mended {
		u.log.Info("repaired the format marker", "directory", u.options.certDir)
	}
	if !a.remember {
		return nil
	}
	if _, err := u.options.storedCluster(files.Read); err == nil {
		return nil
	}
	if err := saveCluster(store, a); err != nil {
		return err
	}
	u.log.Info("saved the API server's address again", "file", store.ClusterPath())
	return nil
}

func saveCluster(store *certdir.Store, a *access) error {
	data, err := clientcmd.Write(credentials{cluster: a.cluster}.kubeconfig())
	if err != nil {
		return err
	}
	return store.SaveCluster(data)
}
