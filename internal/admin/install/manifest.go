package install

import (
	"bytes"
	"reflect"
	"slices"

	"github.com/rbacgate/rbacgate/internal/yamledit"
)

func probeNames() []string { return []string{"startupProbe", "livenessProbe", "readinessProbe"} }

func isOurVolume(item any) bool { return hasName(configVolume)(item) || hasName(certsVolume)(item) }

// addSidecar merges the change's patch into a manifest, with the result that
// kubeadm gets. A sidecar that is already there is replaced where it stands.
func addSidecar(manifest []byte, c change) ([]byte, error) {
	p, err := decodePod(manifest, c.component)
	if err != nil {
		return nil, err
	}
	patch := child(c.patch(), "spec")

	containers, sidecar := items(p.spec, "containers"), named(patch, "containers", sidecarName)
	if i := slices.IndexFunc(containers, hasName(sidecarName)); i >= 0 {
		containers[i] = sidecar
	} else {
		p.spec["containers"] = append(containers, sidecar)
	}

	// A strategic merge puts new items first.
	at := max(0, slices.IndexFunc(items(p.spec, "volumes"), isOurVolume))
	drop(p.spec, "volumes", isOurVolume)
	p.spec["volumes"] = slices.Insert(items(p.spec, "volumes"), at, items(patch, "volumes")...)

	merge(p.main, named(patch, "containers", c.name))
	return yamledit.Rewrite(manifest, p.whole)
}

// merge sets the patch's fields in target. A nil removes a field.
func merge(target, patch object) {
	for key, value := range patch {
		nested, isObject := value.(object)
		switch {
		case value == nil:
			delete(target, key)
		case isObject:
			if child(target, key) == nil {
				target[key] = object{}
			}
			merge(child(target, key), nested)
		default:
			target[key] = value
		}
	}
}

// withoutSidecar returns the manifest as it would be without us. The backup,
// which may be nil or out of date, is the manifest from before the install; if
// nothing else has changed since, its very bytes are the result.
func withoutSidecar(manifest, backup []byte, c component) ([]byte, error) {
	p, err := decodePod(manifest, c)
	if err != nil || p.sidecar() == nil {
		return manifest, err
	}
	result, err := removeSidecar(manifest, backup, c)
	if err != nil {
		return nil, err
	}
	// Replacing a line loses its quoting and its comment, so compare with what
	// the same round trip makes of the backup.
	if added, err := addSidecar(backup, change{component: c, listenPort: c.preset.Port}); err == nil {
		if removed, err := removeSidecar(added, backup, c); err == nil && bytes.Equal(removed, result) {
			return backup, nil
		}
	}
	return result, nil
}

func removeSidecar(manifest, backup []byte, c component) ([]byte, error) {
	p, err := decodePod(manifest, c)
	if err != nil {
		return nil, err
	}
	drop(p.spec, "containers", hasName(sidecarName))
	drop(p.spec, "volumes", isOurVolume)
	if c.isAPIServer() {
		drop(p.main, "args", func(arg any) bool { return arg == noAnonymousFlag })
		before, err := decodePod(backup, c)
		if err != nil || !sameServer(before, p) {
			before = pod{main: kubeadmProbes(p, c)}
		}
		restoreProbes(p.main, before.main)
	}
	return yamledit.Rewrite(manifest, p.whole)
}

// sameServer reports whether a's probes would fit b: kubeadm makes them from
// the release, the address and the port.
func sameServer(a, b pod) bool {
	return a.main["image"] == b.main["image"] &&
		a.flag("advertise-address", "") == b.flag("advertise-address", "") &&
		a.flag("secure-port", "") == b.flag("secure-port", "")
}

// kubeadmProbes returns the handlers that kubeadm writes for this API server.
func kubeadmProbes(p pod, c component) object {
	var port any = c.preset.Port
	if named(p.main, "ports", "probe-port") != nil {
		port = "probe-port"
	} else if address, err := c.listenAddress(p); err == nil {
		port = int(address.Port())
	}
	probe := func(path string) object {
		return object{"httpGet": object{"host": p.flag("advertise-address", "127.0.0.1"), "path": path, "port": port, "scheme": "HTTPS"}}
	}
	return object{"startupProbe": probe("/livez"), "livenessProbe": probe("/livez"), "readinessProbe": probe("/readyz")}
}

// restoreProbes undoes apiServerContainer. Timings, the readiness path and a
// handler that someone has since made their own are left as they are now.
func restoreProbes(container, before object) {
	for _, name := range probeNames() {
		probe, old := child(container, name), child(before, name)
		if get := child(probe, "httpGet"); get["port"] == healthPort {
			restoreFields(get, child(old, "httpGet"), "host", "port")
		} else if name != "readinessProbe" && probe["tcpSocket"] != nil {
			restoreFields(probe, old, "httpGet", "tcpSocket")
		}
		if probe != nil && len(probe) == 0 {
			delete(container, name)
		}
	}
}

func restoreFields(target, old object, keys ...string) {
	for _, key := range keys {
		if value, ok := old[key]; ok {
			target[key] = value
		} else {
			delete(target, key)
		}
	}
}

// sameMeaning reports whether the kubelet would take two manifests for one pod.
func sameMeaning(a, b []byte) bool {
	first, errFirst := yamledit.Decode(a)
	second, errSecond := yamledit.Decode(b)
	return errFirst == nil && errSecond == nil && reflect.DeepEqual(first, second)
}
