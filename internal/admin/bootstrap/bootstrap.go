// Package bootstrap makes bootstrap tokens that can obtain one node's gate
// identity and nothing else. It touches only the API server, as the administrator.
//
// A bootstrap token carries no node of its own, so the node is written into one
// of its groups, which only the creator of the token's Secret can choose.
package bootstrap

// MaxNodeName is the longest node name that fits in a group: the API server
// allows 256 characters after "system:bootstrappers:".
const MaxNodeName = 256 - len("rbacgate:node:")
