package install

import (
	"context"
	"errors"
	"time"

	"github.com/rbacgate/rbacgate/internal/identity/certdir"
)

// The values of --authority.
const (
	authorityOwn     = "own"
	authorityCluster = "cluster"
)

const (
	ownCertDirFlag = "--cert-dir=" + certsMount + ownSubdir
	// issueTimeout is ample for a signer that runs.
	issueTimeout = 15 * time.Second
)

// authority returns that of the pod's sidecar, or "" if it has none.
func (p pod) authority() string {
	switch {
	case p.sidecar() == nil:
		return ""
	case p.sidecarUses(certsMount + ownSubdir):
		return authorityOwn
	}
	return authorityCluster
}

// awaitServingCertificate only warns, since at a first boot the signer cannot run yet.
func (r *run) awaitServingCertificate(ctx context.Context, c component) {
	issued := func(context.Context) error {
		if !r.disk.exists(certdir.Open(certsDir(c)+ownSubdir, nil).Path(certdir.Serving)) {
			return errors.New("not issued")
		}
		return nil
	}
	if r.await(ctx, min(r.Timeout, issueTimeout), issued) != nil {
		r.say("%s: warning: it has no serving certificate yet, so scrapers cannot verify it. It gets one once the signer runs; \"rbacgate check\" says what is missing.", c.name)
	}
}
