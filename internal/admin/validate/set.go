package validate

import (
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/json"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
)

// Set is the objects of one or more inputs. The zero value is ready to use.
type Set struct {
	// Objects counts them.
	Objects int

	size      int
	stores    map[objectName]*store
	anywhere  map[objectName]*store // the last in any namespace, under its name with none
	workloads []*workload
	hasGate   map[objectName]bool
}

type objectName struct{ kind, namespace, name string }

// store is a ConfigMap or a Secret. A Secret's data stays encoded until a gate reads it.
type store struct {
	Data       map[string]string `json:"data"`
	StringData map[string]string `json:"stringData"`
	BinaryData map[string]string `json:"binaryData"`
}

// workload is an object with a pod that has a gate.
type workload struct {
	objectName
	source string
	owners []objectName
	// spec stays JSON until its turn, since a decoded pod is many times larger.
	spec []byte
}

// isWhole reports whether Kubernetes makes a pod of the spec as it stands.
func (w *workload) isWhole() bool {
	return slices.Contains([]string{
		"Pod", "PodTemplate", "ReplicationController", "ReplicaSet", "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob",
	}, w.kind)
}

// convert fills what it can, and leaves empty what is malformed. To Kubernetes, the case of a key matters.
func convert(from, to any) { _ = json.UnmarshalCaseSensitivePreserveInts(encode(from), to) }

func (s *Set) add(source, kind string, object map[string]any) {
	if s.Objects++; s.stores == nil {
		s.stores, s.anywhere, s.hasGate = map[objectName]*store{}, map[objectName]*store{}, map[objectName]bool{}
	}
	metadata, _ := object["metadata"].(map[string]any)
	name := objectName{kind, textAt(metadata, "namespace"), textAt(metadata, "name")}
	if kind == "ConfigMap" || kind == "Secret" {
		found := &store{}
		convert(object, found)
		s.stores[name], s.anywhere[objectName{kind, "", name.name}] = found, found
		return
	}
	for _, spec := range podSpecs(object) {
		if !hasGate(spec) {
			continue
		}
		w := &workload{objectName: name, source: source}
		for _, owner := range objectsAt(metadata, "ownerReferences") {
			w.owners = append(w.owners, objectName{textAt(owner, "kind"), name.namespace, textAt(owner, "name")})
		}
		if !w.isWhole() { // a custom resource has fields of its own beside these
			spec = map[string]any{"initContainers": spec["initContainers"], "containers": spec["containers"], "volumes": spec["volumes"]}
		}
		w.spec = encode(spec)
		s.workloads, s.hasGate[name] = append(s.workloads, w), true
	}
}

func textAt(object map[string]any, key string) string {
	text, _ := object[key].(string)
	return text
}

func objectsAt(object map[string]any, key string) (found []map[string]any) {
	items, _ := object[key].([]any)
	for _, item := range items {
		if item, ok := item.(map[string]any); ok {
			found = append(found, item)
		}
	}
	return found
}

// podSpecs looks at any depth, and so also in custom resources and patches.
func podSpecs(value any) (specs []map[string]any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			specs = append(specs, podSpecs(item)...)
		}
	case map[string]any:
		for _, key := range []string{"containers", "initContainers"} {
			if _, ok := value[key].([]any); ok {
				return []map[string]any{value}
			}
		}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			specs = append(specs, podSpecs(value[key])...)
		}
	}
	return specs
}

// gatesIn decodes only what shows a gate, so that a mistake elsewhere in the pod cannot hide one.
func gatesIn(spec map[string]any) (gates []*corev1.Container) {
	for _, found := range slices.Concat(objectsAt(spec, "initContainers"), objectsAt(spec, "containers")) {
		c := &corev1.Container{}
		convert(map[string]any{"name": found["name"], "image": found["image"], "command": found["command"], "args": found["args"]}, c)
		if pod.IsGate(c) {
			gates = append(gates, c)
		}
	}
	return gates
}

func hasGate(spec map[string]any) bool { return len(gatesIn(spec)) > 0 }

// Gates yields the kube-rbac-proxy and rbacgate containers, in the order read. It leaves
// out the copies in objects, such as Pods, whose owner is in the set with a gate too.
func (s *Set) Gates() iter.Seq[*Container] {
	return func(yield func(*Container) bool) {
		for _, w := range s.workloads {
			if slices.ContainsFunc(w.owners, func(owner objectName) bool { return s.hasGate[owner] }) {
				continue
			}
			for _, c := range s.containersOf(w) {
				if !yield(c) {
					return
				}
			}
		}
	}
}

// store returns a ConfigMap or Secret, or nil. As with kubectl apply, the last one counts,
// and an object with no namespace goes wherever the others do.
func (s *Set) store(name objectName) *store {
	if found := s.stores[name]; found != nil {
		return found
	}
	if name.namespace == "" {
		return s.anywhere[name]
	}
	return s.stores[objectName{name.kind, "", name.name}]
}
