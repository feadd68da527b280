package pod

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// maxExpansion stops variables that each repeat the one before.
const maxExpansion = 1 << 20

var (
	// One that is never closed matches too, or the search would read the rest again for each "$(" in it.
	reference = regexp.MustCompile(`\$\$|\$\([^)]*\)?`)
	// The kubelet defines these for the cluster's Services.
	serviceVariable = regexp.MustCompile(`_SERVICE_(HOST|PORT)|_PORT_\d+_`)
)

// ConfigMaps returns the data of a ConfigMap in the pod's namespace, if it is at hand.
type ConfigMaps func(name string) (data map[string]string, known bool)

// Env is what can be known of a container's variables. It never holds a Secret's
// value, since reports quote arguments.
type Env struct {
	values map[string]string
	// hidden are defined, with a value that is not at hand. With open, any other may be too.
	hidden   map[string]bool
	open     bool
	expanded int
}

// EnvOf works out the variables of one of the pod's containers. configMaps may be nil.
func EnvOf(p *corev1.Pod, c *corev1.Container, configMaps ConfigMaps) *Env {
	if configMaps == nil {
		configMaps = func(string) (map[string]string, bool) { return nil, false }
	}
	env := &Env{values: map[string]string{}, hidden: map[string]bool{}}
	for _, from := range c.EnvFrom {
		var data map[string]string
		known := false
		if from.ConfigMapRef != nil {
			data, known = configMaps(from.ConfigMapRef.Name)
		}
		env.open = env.open || !known
		for key, value := range data {
			env.values[from.Prefix+key] = value
		}
	}
	for _, v := range c.Env {
		if v.ValueFrom == nil {
			env.values[v.Name] = env.Expand(v.Value)
		} else if value, known := valueFrom(p, v.ValueFrom, configMaps); known {
			env.values[v.Name] = value
		} else {
			delete(env.values, v.Name)
			env.hidden[v.Name] = true
		}
	}
	return env
}

func valueFrom(p *corev1.Pod, from *corev1.EnvVarSource, configMaps ConfigMaps) (value string, known bool) {
	switch {
	case from.FieldRef != nil:
		value = field(p, from.FieldRef.FieldPath)
		return value, value != ""
	case from.ConfigMapKeyRef != nil:
		data, _ := configMaps(from.ConfigMapKeyRef.Name)
		value, known = data[from.ConfigMapKeyRef.Key]
	}
	return value, known
}

// field returns "" for one that the pod does not have yet.
func field(p *corev1.Pod, path string) string {
	if p.Spec.HostNetwork {
		path = strings.Replace(path, "status.podIP", "status.hostIP", 1)
	}
	var ips []string
	switch path {
	case "metadata.name":
		return p.Name
	case "metadata.namespace":
		return p.Namespace
	case "metadata.uid":
		return string(p.UID)
	case "spec.nodeName":
		return p.Spec.NodeName
	case "spec.serviceAccountName":
		return p.Spec.ServiceAccountName
	case "status.hostIP":
		return p.Status.HostIP
	case "status.podIP":
		return p.Status.PodIP
	case "status.hostIPs":
		for _, ip := range p.Status.HostIPs {
			ips = append(ips, ip.IP)
		}
	case "status.podIPs":
		for _, ip := range p.Status.PodIPs {
			ips = append(ips, ip.IP)
		}
	}
	return strings.Join(ips, ",")
}

// Expand fills in each $(NAME) that is known, leaves the others as they are, and makes $ of $$.
func (e *Env) Expand(text string) string {
	return reference.ReplaceAllStringFunc(text, func(found string) string {
		if !strings.HasSuffix(found, ")") {
			return strings.ReplaceAll(found, "$$", "$")
		}
		value, defined := e.values[found[2:len(found)-1]]
		if e.expanded += len(value); !defined || e.expanded > maxExpansion {
			return found
		}
		return value
	})
}

// Words returns the container's command and then its arguments, expanded.
func (e *Env) Words(c *corev1.Container) ([]string, error) {
	words := slices.Concat(c.Command, c.Args)
	for i, word := range words {
		words[i] = e.Expand(word)
	}
	if e.expanded > maxExpansion {
		return nil, errors.New("its variables expand to more than 1 MiB")
	}
	return words, nil
}

// MayDefine reports whether a running pod may have a variable that Expand left as it was.
func (e *Env) MayDefine(name string) bool {
	return e.open || e.hidden[name] || serviceVariable.MatchString(name)
}

// Variables returns the NAME of each $(NAME) in the words, sorted, once each.
func Variables(words []string) (names []string) {
	for _, word := range words {
		for _, found := range reference.FindAllString(word, -1) {
			if name := strings.Trim(found, "$()"); name != "" && strings.HasSuffix(found, ")") {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// RunningFlags is FlagsOf with the variables filled in that the pod itself shows.
func RunningFlags(p *corev1.Pod, c *corev1.Container) Flags {
	if c == nil {
		return Flags{}
	}
	words, _ := EnvOf(p, c, nil).Words(c) // the kernel would not start such a command line
	return ParseFlags(words)
}
