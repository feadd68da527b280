// Package bootstrap makes bootstrap tokens that can obtain one node's gate
// identity and nothing else.
//
// A bootstrap token carries no node of its own, so the node is written into one
// of its groups, which only the creator of the token's Secret can choose.
package bootstrap

import (
	"slices"
	"strings"
)

const (
	// Group is the group of every gate's bootstrap token. It may request certificates.
	Group = "system:bootstrappers:rbacgate"
	// UserPrefix and a token's ID make the user that the API server gives it.
	UserPrefix = "system:bootstrap:"

	nodeGroupPrefix = Group + ":node:"

	// MaxNodeName is the longest node name that fits in a group: the API server
	// allows 256 characters after "system:bootstrappers:".
	MaxNodeName = 256 - len("rbacgate:node:")
)

// Groups returns the extra groups of a token for node. They cannot hold a dot
// and a node's name cannot hold a colon, so one stands for the other, and no
// two nodes share a group.
func Groups(node string) []string {
	return []string{Group, nodeGroupPrefix + strings.ReplaceAll(node, ".", ":")}
}

// NodeOf returns the node that a token with these groups was made for, or ""
// unless they name exactly one.
func NodeOf(groups []string) string {
	named := slices.DeleteFunc(slices.Clone(groups), func(group string) bool {
		return !strings.HasPrefix(group, nodeGroupPrefix)
	})
	if len(named) != 1 || strings.Contains(named[0], ".") {
		return ""
	}
	return strings.ReplaceAll(strings.TrimPrefix(named[0], nodeGroupPrefix), ":", ".")
}
