package route

// OwnProbes returns a table of the gate's own liveness and readiness alone, and only
// on each listener's first address. That is where a kubelet probes, and among a pod's
// status.hostIPs it is internal whenever the Node has an InternalIP.
func (t *Table) OwnProbes() *Table {
	probes := &Table{Settings: t.Settings}
	for _, listener := range t.Listeners {
		var routes []*Route
		for _, route := range listener.Routes {
			if route.Access == Probe && (route.Target == ToLiveness || route.Target == ToReadiness) {
				routes = append(routes, route)
			}
		}
		if len(routes) > 0 {
			probes.Listeners = append(probes.Listeners, &Listener{Name: listener.Name, Addresses: listener.Addresses[:1], Plaintext: listener.Plaintext, Routes: routes})
		}
	}
	return probes
}
