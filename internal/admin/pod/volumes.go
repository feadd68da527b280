package pod

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Location is where a container's file comes from.
type Location struct {
	Mount corev1.VolumeMount
	// Volume is nil if the pod has none of the mount's name.
	Volume *corev1.Volume
	// Below is the file's path under the mount, or "" if the mount is the file.
	Below string
}

// Locate finds the innermost of the container's mounts that holds the file.
func Locate(spec *corev1.PodSpec, c *corev1.Container, file string) (at Location, mounted bool) {
	if !path.IsAbs(file) {
		file = path.Join("/", c.WorkingDir, file)
	}
	for _, m := range c.VolumeMounts {
		rest, ok := strings.CutPrefix(path.Clean(file)+"/", strings.TrimSuffix(path.Join("/", m.MountPath), "/")+"/")
		if rest = strings.TrimSuffix(rest, "/"); ok && (!mounted || len(rest) <= len(at.Below)) {
			at, mounted = Location{Mount: m, Below: rest}, true
		}
	}
	if i := slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == at.Mount.Name }); mounted && i >= 0 {
		at.Volume = &spec.Volumes[i]
	}
	return at, mounted
}

// HostPath returns where a container's file is on the node, or false if it is in no hostPath volume.
func HostPath(spec *corev1.PodSpec, c *corev1.Container, file string) (onHost string, ok bool) {
	at, _ := Locate(spec, c, file)
	if at.Volume == nil || at.Volume.HostPath == nil || at.Mount.SubPathExpr != "" {
		return "", false
	}
	return path.Join(at.Volume.HostPath.Path, at.Mount.SubPath, at.Below), true
}

// Writable is false if the mount or its volume is read-only.
func (at Location) Writable() bool {
	v := at.Volume
	if v == nil || at.Mount.ReadOnly {
		return false
	}
	return !slices.Contains([]bool{
		v.ConfigMap != nil, v.Secret != nil, v.Projected != nil, v.DownwardAPI != nil, v.Image != nil,
		v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly,
		v.CSI != nil && v.CSI.ReadOnly != nil && *v.CSI.ReadOnly,
		v.NFS != nil && v.NFS.ReadOnly, v.ISCSI != nil && v.ISCSI.ReadOnly, v.FC != nil && v.FC.ReadOnly,
	}, true)
}
