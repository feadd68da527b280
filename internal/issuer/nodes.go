package issuer

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/rbacgate/rbacgate/internal/kube"
)

// node is what the rules need of a Node.
type node struct {
	name, uid, version       string
	controlPlane, deleting   bool
	internalIPs, externalIPs []netip.Addr
	claims                   []string // its name and its addresses of every type: canonical, sorted, each once
}

func nodeOf(object *kube.Node) node {
	meta := object.Metadata
	n := node{
		name: meta.Name, uid: meta.UID, version: meta.ResourceVersion, deleting: meta.DeletionTimestamp != "",
		controlPlane: object.ControlPlane(), internalIPs: object.InternalIPs(), externalIPs: object.ExternalIPs(), claims: []string{meta.Name},
	}
	for _, listed := range object.Status.Addresses {
		n.claims = append(n.claims, canonical(listed.Address))
	}
	slices.Sort(n.claims)
	n.claims = slices.Compact(n.claims)
	return n
}

// judgedAlike reports whether no rule could tell the two apart, as after a heartbeat.
func (n node) judgedAlike(other node) bool {
	return n.uid == other.uid && n.controlPlane == other.controlPlane && n.deleting == other.deleting &&
		slices.Equal(n.internalIPs, other.internalIPs) && slices.Equal(n.externalIPs, other.externalIPs) && slices.Equal(n.claims, other.claims)
}

// nodeIndex holds every Node as the watch last delivered it.
type nodeIndex struct {
	mu        sync.RWMutex
	byName    map[string]node
	claimants map[string][]string // the names of the Nodes that list an address
}

func newNodeIndex() *nodeIndex {
	return &nodeIndex{byName: map[string]node{}, claimants: map[string][]string{}}
}

// set stores n, and reports whether that could change a verdict.
func (x *nodeIndex) set(n node) bool {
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

func (x *nodeIndex) remove(name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.release(x.byName[name])
	delete(x.byName, name)
}

func (x *nodeIndex) release(n node) {
	for _, address := range n.claims {
		x.claimants[address] = slices.DeleteFunc(x.claimants[address], func(name string) bool { return name == n.name })
		if len(x.claimants[address]) == 0 {
			delete(x.claimants, address)
		}
	}
}

// get returns the zero node if there is none of that name.
func (x *nodeIndex) get(name string) node {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.byName[name]
}

// reached reports whether the index holds this very version of n, and so every
// change to any Node that came before it.
func (x *nodeIndex) reached(n node) bool {
	held := x.get(n.name)
	return held.name != "" && held.version == n.version
}

// otherClaimant returns a Node other than self that lists the address, or "".
func (x *nodeIndex) otherClaimant(address, self string) string {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, name := range x.claimants[address] {
		if name != self {
			return name
		}
	}
	return ""
}

// differs reports whether a rule could tell the named Node in x from that in other.
func (x *nodeIndex) differs(other *nodeIndex, name string) bool {
	return !x.get(name).judgedAlike(other.get(name))
}
