package install

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/yamledit"
)

// object is a part of a manifest. It is untyped, so that fields this release
// has never heard of pass through.
type object = map[string]any

// pod is a decoded manifest. Changes to spec and main show in whole.
type pod struct {
	whole object
	spec  object
	main  object // the component's own container
}

func decodePod(manifest []byte, c component) (pod, error) {
	whole, err := yamledit.Decode(manifest)
	if err != nil {
		return pod{}, err
	}
	p := pod{whole: whole, spec: child(whole, "spec")}
	if p.main = named(p.spec, "containers", c.name); whole["kind"] != "Pod" || p.main == nil {
		return pod{}, fmt.Errorf("it is not a Pod with a container named %s", c.name)
	}
	return p, nil
}

func (p pod) sidecar() object { return named(p.spec, "containers", sidecarName) }

// sidecarUses reports whether a flag of the sidecar has that path as its value.
func (p pod) sidecarUses(path string) bool {
	return slices.ContainsFunc(items(p.sidecar(), "args"), func(arg any) bool { return strings.HasSuffix(fmt.Sprint(arg), "="+path) })
}

// flag returns the value that the component gets for a flag: the last one given.
func (p pod) flag(name, fallback string) string {
	words := slices.Concat(items(p.main, "command"), items(p.main, "args"))
	value := fallback
	for i, word := range words {
		if rest, ok := strings.CutPrefix(fmt.Sprint(word), "--"+name+"="); ok {
			value = rest
		} else if word == "--"+name && i+1 < len(words) {
			value = fmt.Sprint(words[i+1])
		}
	}
	return value
}

// hostPath returns where a file of the component's container is on the node, by the
// innermost mount that holds it, or false if that is no hostPath volume.
func (p pod) hostPath(file string) (onHost string, ok bool) {
	innermost := -1
	for _, item := range items(p.main, "volumeMounts") {
		mount, _ := item.(object)
		at := filepath.Clean(fmt.Sprint(mount["mountPath"]))
		rest, err := filepath.Rel(at, file)
		if err != nil || !filepath.IsLocal(rest) || len(at) < innermost {
			continue
		}
		subPath, _ := mount["subPath"].(string)
		root, isHostPath := child(named(p.spec, "volumes", fmt.Sprint(mount["name"])), "hostPath")["path"].(string)
		innermost, onHost, ok = len(at), filepath.Join(root, subPath, rest), isHostPath && mount["subPathExpr"] == nil
	}
	return onHost, ok
}

// child returns the object under key, or nil.
func child(parent object, key string) object {
	value, _ := parent[key].(object)
	return value
}

// items returns the list under key, or nil.
func items(parent object, key string) []any {
	list, _ := parent[key].([]any)
	return list
}

func hasName(name any) func(any) bool {
	return func(item any) bool {
		fields, _ := item.(object)
		return fields["name"] == name
	}
}

// named returns the item with that name in the list under key, or nil.
func named(parent object, key, name string) object {
	list := items(parent, key)
	if i := slices.IndexFunc(list, hasName(name)); i >= 0 {
		return list[i].(object)
	}
	return nil
}

// drop removes items from the list under key, and the key with the last of them.
func drop(parent object, key string, unwanted func(any) bool) {
	list := items(parent, key)
	if !slices.ContainsFunc(list, unwanted) {
		return
	}
	if list = slices.DeleteFunc(list, unwanted); len(list) > 0 {
		parent[key] = list
	} else {
		delete(parent, key)
	}
}
