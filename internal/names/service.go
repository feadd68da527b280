package names

import "strings"

// ServiceDNSNames are the names that the signer gives to a pod behind a Service.
// For HOST.SERVICE they are those of the one pod with that hostname.
func ServiceDNSNames(service, namespace string) []string {
	short := service + "." + namespace + ".svc"
	return []string{short, short + ".cluster.local"}
}

// SplitServiceName reads SERVICE or HOST.SERVICE, as --service-name takes them. It
// validates neither part: whatever is wrong with name is wrong with one of them.
func SplitServiceName(name string) (host, service string) {
	if host, service, _ = strings.Cut(name, "."); host == "" || service == "" {
		return "", name
	}
	return host, service
}

// SidecarDNSNames are all that a gate with that --service-name asks for, the Service's first.
func SidecarDNSNames(name, namespace string) []string {
	host, service := SplitServiceName(name)
	all := ServiceDNSNames(service, namespace)
	if host != "" {
		all = append(all, ServiceDNSNames(name, namespace)...)
	}
	return all
}
