package install

import (
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/rbacgate/rbacgate/internal/files"
)

const stateFormat = 1

// state is what later runs need to know and cannot see in the manifests.
type state struct {
	Format     int    `json:"format"`
	PatchesDir string `json:"patchesDir"`
	// Unfinished says that a first run has not reached all the default components.
	// Without it, the next would take the ones that it did reach for the user's choice.
	Unfinished bool             `json:"unfinished,omitempty"`
	Sidecars   map[string]notes `json:"sidecars,omitempty"`
}

// notes are the settings of a sidecar that its arguments do not show.
type notes struct {
	NodeName         string `json:"nodeName,omitempty"`
	CertificatesFrom string `json:"certificatesFrom,omitempty"`
	NoSigner         bool   `json:"noSigner,omitempty"`
}

func (d disk) readState() (state, error) {
	data, err := d.readOptional(statePath)
	if err != nil || data == nil {
		return state{Format: stateFormat, PatchesDir: DefaultPatchesDir}, err
	}
	var s state
	if err := json.Unmarshal(data, &s); err != nil {
		return s, fmt.Errorf("%s: %w; remove the file and pass --patches-dir", statePath, err)
	}
	if s.Format != stateFormat {
		return s, fmt.Errorf("%s is in format %d, and this release only knows %d: use the release that wrote it", statePath, s.Format, stateFormat)
	}
	if !filepath.IsAbs(s.PatchesDir) {
		return s, fmt.Errorf("%s: patchesDir %q is not an absolute path; remove the file and pass --patches-dir", statePath, s.PatchesDir)
	}
	return s, nil
}

func (r *run) saveState() error {
	data, err := json.Marshal(r.state)
	if err != nil {
		return err
	}
	return r.disk.write(statePath, append(data, '\n'), files.Private())
}

func (r *run) saveNotes(c component, n notes) error {
	switch {
	case n == r.state.Sidecars[c.name]:
		return nil
	case n == notes{}:
		delete(r.state.Sidecars, c.name)
	case r.state.Sidecars == nil:
		r.state.Sidecars = map[string]notes{c.name: n}
	default:
		r.state.Sidecars[c.name] = n
	}
	return r.saveState()
}
