package approver

import "slices"

// The API's objects, cut down to the fields that are read. None is ever written
// back whole, so what is left out cannot be lost.

const (
	nodesPath = "/api/v1/nodes"

	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
)

type objectMeta struct {
	Name              string            `json:"name"`
	UID               string            `json:"uid"`
	ResourceVersion   string            `json:"resourceVersion"`
	DeletionTimestamp string            `json:"deletionTimestamp"`
	Labels            map[string]string `json:"labels"`
}

type csrObject struct {
	Metadata objectMeta `json:"metadata"`
	Spec     csrSpec    `json:"spec"`
	Status   struct {
		// Kept whole, because a patch replaces the list.
		Conditions []map[string]any `json:"conditions"`
	} `json:"status"`
}

type csrSpec struct {
	Request           []byte   `json:"request"`
	SignerName        string   `json:"signerName"`
	ExpirationSeconds int32    `json:"expirationSeconds"`
	Usages            []string `json:"usages"`

	// The API server sets these from the requester's credential.
	Username string              `json:"username"`
	Groups   []string            `json:"groups"`
	Extra    map[string][]string `json:"extra"`
}

func (c *csrObject) decided() bool {
	return slices.ContainsFunc(c.Status.Conditions, func(condition map[string]any) bool {
		kind := condition["type"]
		return kind == "Approved" || kind == "Denied" || kind == "Failed"
	})
}

type nodeObject struct {
	Metadata objectMeta `json:"metadata"`
	Status   struct {
		Addresses []nodeAddress `json:"addresses"`
	} `json:"status"`
}

type nodeAddress struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}
