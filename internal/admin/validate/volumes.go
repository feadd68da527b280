package validate

import (
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
)

// unseenError says why the manifests do not show a file that the container may well have.
type unseenError string

func (e unseenError) Error() string { return string(e) }

// tokenFile is where a pod has its service account's token.
const tokenFile = "/var/run/secrets/kubernetes.io/serviceaccount/token" //nolint:gosec // a path

// locate leaves Volume nil if none is mounted there.
func (c *container) locate(name string) pod.Location {
	at, mounted := pod.Locate(c.spec, c.Container, name)
	if mounted && at.Volume == nil && c.owner.kind == "StatefulSet" { // whose volumeClaimTemplates add more
		at.Volume = &corev1.Volume{Name: at.Mount.Name}
	}
	return at
}

// mounts reports whether a volume may put a file at name.
func (c *container) mounts(name string) bool {
	automount := c.spec.AutomountServiceAccountToken
	return c.locate(name).Volume != nil || path.Dir(name) == path.Dir(tokenFile) && (automount == nil || *automount)
}

// file returns what the container would read at name, from a ConfigMap or Secret
// in the set. Any error but an unseenError means that there would be no such file.
func (c *container) file(name string) ([]byte, error) {
	at := c.locate(name)
	switch {
	case at.Volume == nil && c.partial():
		return nil, unseenError("its volume is not in this part of the pod")
	case at.Volume == nil:
		return nil, errors.New("no volume is mounted there")
	}
	file := path.Join(at.Mount.SubPath, c.environment(families()[0]).Expand(at.Mount.SubPathExpr), at.Below)
	if strings.Contains(file, "$(") {
		return nil, unseenError("its subPathExpr has a variable that the manifests do not give")
	}

	var err error = unseenError("volume " + at.Volume.Name + " is not a ConfigMap or Secret")
	// Of several sources with one path, the last counts.
	for _, source := range slices.Backward(projections(at.Volume)) {
		var data []byte
		data, err = c.project(source, file)
		if _, unseen := errors.AsType[unseenError](err); err == nil || unseen {
			return data, err
		}
	}
	return nil, err
}

// projection is the keys of a ConfigMap or Secret that a volume has. With no items, it has all.
type projection struct {
	kind, name string
	items      []corev1.KeyToPath
}

func projections(v *corev1.Volume) (found []projection) {
	if v.ConfigMap != nil {
		found = append(found, projection{"ConfigMap", v.ConfigMap.Name, v.ConfigMap.Items})
	}
	if v.Secret != nil {
		found = append(found, projection{"Secret", v.Secret.SecretName, v.Secret.Items})
	}
	for _, source := range orZero(v.Projected).Sources {
		if source.ConfigMap != nil {
			found = append(found, projection{"ConfigMap", source.ConfigMap.Name, source.ConfigMap.Items})
		}
		if source.Secret != nil {
			found = append(found, projection{"Secret", source.Secret.Name, source.Secret.Items})
		}
	}
	return found
}

func (c *container) project(source projection, file string) ([]byte, error) {
	title, key := source.kind+" "+source.name, file
	if len(source.items) > 0 {
		i := slices.IndexFunc(source.items, func(item corev1.KeyToPath) bool { return path.Clean(item.Path) == file })
		if i < 0 {
			return nil, fmt.Errorf("no item of %s has the path %q", title, file)
		}
		key = source.items[i].Key
	}
	store := c.set.store(objectName{source.kind, c.owner.namespace, source.name})
	if store == nil {
		return nil, unseenError(title + " is not among the manifests; add it with another -f")
	}
	plain, encoded := store.Data, store.BinaryData
	if source.kind == "Secret" {
		plain, encoded = store.StringData, store.Data
	}
	if text, ok := plain[key]; ok {
		return []byte(text), nil
	}
	if text, ok := encoded[key]; ok {
		return base64.StdEncoding.DecodeString(text)
	}
	return nil, fmt.Errorf("%s has no key %q", title, key)
}
