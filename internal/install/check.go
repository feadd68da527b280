package install

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/shell"
)

// check fails unless each sidecar that should be there is in its manifest and
// has a patch to keep it there. Without --components, those are the ones of
// which any trace is found.
func (r *run) check() error {
	components := componentsNamed(r.Components)
	if len(components) == 0 {
		components = r.installed()
	}
	if len(components) == 0 {
		return errors.New("no sidecar is installed on this node")
	}
	var broken []string
	for _, c := range components {
		if err := r.checkComponent(c); err != nil {
			r.say("%s: %v", c.name, err)
			broken = append(broken, c.name)
		} else {
			r.say("%s: ok", c.name)
		}
	}
	if len(broken) == 0 {
		return nil
	}
	return fmt.Errorf("run \"rbacgate install\" again, with the flags of last time and --components=%s", strings.Join(broken, ","))
}

func (r *run) checkComponent(c component) error {
	_, p, err := r.readManifest(c)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", manifestPath(c), err)
	case p.sidecar() == nil:
		return fmt.Errorf("%s has no sidecar; kubeadm drops it when it runs without --patches %s", manifestPath(c), shell.Join(r.patchesDir))
	case r.disk.exists(rollbackPath(c)):
		return errors.New("an install was interrupted")
	case r.Image != "" && p.sidecar()["image"] != r.Image:
		return fmt.Errorf("the sidecar runs %v, not %s", p.sidecar()["image"], r.Image)
	case !r.disk.exists(patchPath(r.patchesDir, c)):
		return fmt.Errorf("%s is missing, so the next upgrade would drop the sidecar", patchPath(r.patchesDir, c))
	case !r.disk.exists(backupPath(c)):
		return errors.New("the sidecar is there, but install has not given it credentials")
	}
	return nil
}

// installed returns the components that have a sidecar, or a file of ours.
func (r *run) installed() []component {
	var found []component
	for _, c := range allComponents() {
		_, p, _ := r.readManifest(c)
		if p.sidecar() != nil || slices.ContainsFunc(r.filesOf(c), r.disk.exists) {
			found = append(found, c)
		}
	}
	return found
}
