package identity

import (
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/identity/certdir"
)

// upkeep looks, at each poll, for what would go unnoticed until the next start or scrape.
type upkeep struct {
	*Identity
	unmended, expired reminder
}

func (u *upkeep) poll() {
	a := u.access.Load()
	// A directory that was removed whole is not brought back.
	if store := u.options.dir(); store != nil && u.options.rotates() && store.Exists() {
		if err := u.mend(store, a); err != nil && u.unmended.due("unmended") {
			u.log.Warn("cannot repair the certificate directory, so the next start may fail", "error", err)
		}
	}
	if cert := u.fileCertificate(); cert != nil && time.Now().After(cert.Leaf.NotAfter) && u.expired.due("expired") {
		u.log.Error("the gate's client certificate has expired", "expired", cert.Leaf.NotAfter,
			"fix", "in a static pod, run rbacgate install again; else put a new certificate in "+u.options.Kubeconfig+"; neither needs a restart")
	}
}

// mend writes again the files that the keepers do not look after.
func (u *upkeep) mend(store *certdir.Store, a *access) error {
	mended, err := store.MendMarker()
	if err != nil {
		return err
	}
	if mended {
		u.log.Info("repaired the format marker", "directory", u.options.CertDir)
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
