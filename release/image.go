package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// writeImage writes an OCI layout with one image for all the binaries, and
// prints its digest. Each binary is in a folder named linux_ARCH.
func writeImage(dir string, binaries []string, date time.Time, labels map[string]string) error {
	var index v1.ImageIndex = empty.Index
	for _, binary := range binaries {
		arch, ok := strings.CutPrefix(filepath.Base(filepath.Dir(binary)), "linux_")
		if !ok {
			return fmt.Errorf("%s is not in a folder named linux_ARCH", binary)
		}
		config := newConfig(arch, date, labels)
		image, err := newImage(config, binary)
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index})); err != nil {
		return err
	}
	_, err = fmt.Println(digest)
	return err
}

// writeImageArchive writes one image as `docker save` would, which `ctr images import` reads too.
func writeImageArchive(file, imageName, arch, binary string, date time.Time) error {
	tag, err := name.NewTag(imageName)
	if err != nil {
		return fmt.Errorf("the image needs a name such as localhost/rbacgate:dev: %w", err)
	}
	image, err := newImage(newConfig(arch, date, nil), binary)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(file, tag, image)
}

func newConfig(arch string, date time.Time, labels map[string]string) *v1.ConfigFile {
	return &v1.ConfigFile{
		OS: "linux", Architecture: arch, Created: v1.Time{Time: date}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: "65532:65532", Entrypoint: []string{"/usr/local/bin/rbacgate"}, Env: []string{"PATH=/usr/local/bin"}, Labels: labels},
	}
}

// newImage makes what the Dockerfile makes. A test compares the two.
func newImage(config *v1.ConfigFile, binary string) (v1.Image, error) {
	program, errProgram := os.ReadFile(binary)
	license, errLicense := os.ReadFile("LICENSE")
	if err := errors.Join(errProgram, errLicense); err != nil {
		return nil, err
	}
	var entries []entry
	for dir := range strings.FieldsSeq("etc etc/ssl etc/ssl/certs usr usr/bin usr/local usr/local/bin usr/share usr/share/doc usr/share/doc/rbacgate") {
		entries = append(entries, entry{name: dir + "/", mode: 0o755})
	}
	files, err := tarGzip(append(entries,
		entry{name: "etc/ssl/certs/ca-certificates.crt", mode: 0o644, data: publicCAs()},
		entry{name: "usr/local/bin/rbacgate", mode: 0o755, data: program},
		entry{name: "usr/local/bin/kube-rbac-proxy", mode: 0o777, kind: tar.TypeSymlink, link: "rbacgate"},
		entry{name: "usr/bin/kube-rbac-proxy", mode: 0o777, kind: tar.TypeSymlink, link: "../local/bin/rbacgate"},
		entry{name: "usr/share/doc/rbacgate/LICENSE", mode: 0o644, data: license},
	), config.Created.Time)
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), config)
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: config.Created}})
}

// publicCAs returns Mozilla's roots, at the version in go.mod. The building
// machine's own bundle would change the digest, and may hold private CAs.
// Roots that are trusted only up to a date are left out, since PEM cannot say so.
func publicCAs() []byte {
	var out []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return out
}
