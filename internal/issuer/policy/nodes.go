package policy

import (
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/rbacgate/rbacgate/internal/kube"
)

// Node is what the rules need of a Node.
type Node struct {
	name, uid, version       string
	controlPlane, deleting   bool
	internalIPs, externalIPs []netip.Addr
	claims                   []string // its name and its addresses of every type: canonical, sorted, each once
}

// NodeOf reads an object's metadata and addresses, and keeps nothing else.
func NodeOf(object *corev1.Node) Node {
	n := Node{
		name: object.Name, uid: string(object.UID), version: object.ResourceVersion, deleting: object.DeletionTimestamp != nil,
		controlPlane: kube.IsControlPlane(object), claims: []string{object.Name},
		internalIPs: kube.NodeIPs(object, corev1.NodeInternalIP), externalIPs: kube.NodeIPs(object, corev1.NodeExternalIP),
	}
	for _, listed := range object.Status.Addresses {
		n.claims = append(n.claims, canonical(listed.Address))
	}
	slices.Sort(n.claims)
	n.claims = slices.Compact(n.claims)
	return n
}

// judgedAlike reports whether no rule could tell the two apart, as after a heartbeat.
func (n Node) judgedAlike(other Node) bool {
	return n.uid == other.uid && n.controlPlane == other.controlPlane && n.deleting == other.deleting &&
		slices.Equal(n.internalIPs, other.internalIPs) && slices.Equal(n.externalIPs, other.externalIPs) && slices.Equal(n.claims, other.claims)
}

// Nodes holds every Node as the watch last delivered it. It is safe for concurrent use.
type Nodes struct {
	mu        sync.RWMutex
	byName    map[string]Node
	claimants map[string][]string // the names of the Nodes that list an address
}

// NewNodes returns an empty index.
func NewNodes() *Nodes {
	return &Nodes{byName: map[string]Node{}, claimants: map[string][]string{}}
}

// Set stores n, and reports whether that could change a verdict.
func (x *Nodes) Set(n Node) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	old := x.byName[n.name]
	x.byName[n.name] = n
	if old.judgedAlike(n) {
		return false
	}
	x.release(old)
	for _, address := range n.claims {
		x.claimants[address] = append(x.claimants[address], n.name)
	}
	return true
}

// Remove forgets a Node that was deleted.
func (x *Nodes) Remove(name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.release(x.byName[name])
	delete(x.byName, name)
}

func (x *Nodes) release(n Node) {
	for _, address := range n.claims {
		x.claimants[address] = slices.DeleteFunc(x.claimants[address], func(name string) bool { return name == n.name })
		if len(x.claimants[address]) == 0 {
			delete(x.claimants, address)
		}
	}
}

// get returns the zero node if there is none of that name.
func (x *Nodes) get(name string) Node {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.byName[name]
}

// Reached reports whether the index holds this very version of n, and so every
// change to any Node that came before it.
func (x *Nodes) Reached(n Node) bool {
	held := x.get(n.name)
	return held.name != "" && held.version == n.version
}

// otherClaimant returns a Node other than self that lists the address, or "".
func (x *Nodes) otherClaimant(address, self string) string {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, name := range x.claimants[address] {
		if name != self {
			return name
		}
	}
	return ""
}

// Differs reports whether a rule could tell the named Node in x from that in other.
func (x *Nodes) Differs(other *Nodes, name string) bool {
	return !x.get(name).judgedAlike(other.get(name))
}
