package validate

import (
	"encoding/json"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	strictjson "sigs.k8s.io/json"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
)

// set is what is kept of the manifests.
type set struct {
	objects, size int
	stores        map[objectName]*store
	anywhere      map[objectName]*store // the last in any namespace, under its name with none
	workloads     []*workload
	hasGate       map[objectName]bool
}

func newSet() *set {
	return &set{stores: map[objectName]*store{}, anywhere: map[objectName]*store{}, hasGate: map[objectName]bool{}}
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
	// gates is a PodSpec with only those containers and what they may mount. It stays JSON
	// until all is read and its turn comes, since a decoded one is many times larger.
	gates []byte
	// malformed is why the API server would refuse the pod. strange are its fields
	// that this release does not know, and a newer cluster may.
	malformed, strange string
}

// isWhole reports whether Kubernetes makes a pod of the spec as it stands.
func (w *workload) isWhole() bool {
	return slices.Contains([]string{
		"Pod", "PodTemplate", "ReplicationController", "ReplicaSet", "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob",
	}, w.kind)
}

// convert fills what it can, and leaves empty what is malformed. To Kubernetes, the case of a key matters.
func convert(from, to any) { _ = strictjson.UnmarshalCaseSensitivePreserveInts(encode(from), to) }

func (s *set) add(source, kind string, object map[string]any) {
	s.objects++
	metadata, _ := object["metadata"].(map[string]any)
	name := objectName{kind, textAt(metadata, "namespace"), textAt(metadata, "name")}
	if kind == "ConfigMap" || kind == "Secret" {
		found := &store{}
		convert(object, found)
		s.stores[name], s.anywhere[objectName{kind, "", name.name}] = found, found
		return
	}
	for _, spec := range podSpecs(object) {
		gates := gatesIn(spec)
		if len(gates) == 0 {
			continue
		}
		w := &workload{objectName: name, source: source}
		for _, owner := range objectsAt(metadata, "ownerReferences") {
			w.owners = append(w.owners, objectName{textAt(owner, "kind"), name.namespace, textAt(owner, "name")})
		}
		w.keep(spec, gates)
		s.workloads, s.hasGate[name] = append(s.workloads, w), true
	}
}

// keep decodes the pod as the API server would, and keeps its gates. If it is malformed, found stands for them.
func (w *workload) keep(spec map[string]any, found []corev1.Container) {
	if !w.isWhole() { // a custom resource has fields of its own beside these
		spec = map[string]any{"initContainers": spec["initContainers"], "containers": spec["containers"], "volumes": spec["volumes"]}
	}
	data, exact := encode(spec), &corev1.PodSpec{}
	unknown, err := strictjson.UnmarshalStrict(data, exact, strictjson.DisallowUnknownFields)
	var fields []string
	for _, err := range unknown {
		if field, ok := err.(strictjson.FieldError); ok && !strings.Contains(field.FieldPath(), "$") { //nolint:errorlint // never wrapped; a patch has directives such as $patch
			fields = append(fields, err.Error())
		}
	}
	switch {
	case err != nil:
		w.malformed, w.gates = err.Error(), encode(corev1.PodSpec{Containers: found})
		return
	case len(fields) > 0 && hasKeysInAnotherCase(data, exact):
		w.malformed = strings.Join(fields, ", ") + "; the case of a key matters"
	case w.isWhole():
		w.strange = strings.Join(fields, ", ")
	}
	w.gates = encode(corev1.PodSpec{
		Containers: slices.DeleteFunc(slices.Concat(exact.InitContainers, exact.Containers), func(c corev1.Container) bool { return !pod.IsGate(&c) }),
		Volumes:    exact.Volumes, AutomountServiceAccountToken: exact.AutomountServiceAccountToken,
	})
}

// hasKeysInAnotherCase reports whether a decoder that ignores case would find more than exact has.
func hasKeysInAnotherCase(data []byte, exact *corev1.PodSpec) bool {
	lenient := &corev1.PodSpec{}
	return json.Unmarshal(data, lenient) != nil || !reflect.DeepEqual(lenient, exact)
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
func gatesIn(spec map[string]any) (gates []corev1.Container) {
	for _, found := range slices.Concat(objectsAt(spec, "initContainers"), objectsAt(spec, "containers")) {
		c := &corev1.Container{}
		convert(map[string]any{"name": found["name"], "image": found["image"], "command": found["command"], "args": found["args"]}, c)
		if pod.IsGate(c) {
			gates = append(gates, *c)
		}
	}
	return gates
}

// gates yields the kube-rbac-proxy and rbacgate containers, in the order read. It leaves
// out the copies in objects, such as Pods, whose owner is in the set with a gate too.
func (s *set) gates() iter.Seq[*container] {
	return func(yield func(*container) bool) {
		for _, w := range s.workloads {
			if slices.ContainsFunc(w.owners, func(owner objectName) bool { return s.hasGate[owner] }) {
				continue
			}
			spec := &corev1.PodSpec{}
			_ = json.Unmarshal(w.gates, spec) // what encode wrote
			for _, c := range pod.Containers(spec) {
				if !yield(&container{c, spec, w, s}) {
					return
				}
			}
		}
	}
}

// store returns a ConfigMap or Secret, or nil. As with kubectl apply, the last one counts,
// and an object with no namespace goes wherever the others do.
func (s *set) store(name objectName) *store {
	if found := s.stores[name]; found != nil {
		return found
	}
	if name.namespace == "" {
		return s.anywhere[name]
	}
	return s.stores[objectName{name.kind, "", name.name}]
}
