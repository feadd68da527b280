package names

import (
	"slices"
	"strings"
)

const (
	// BootstrapGroup is the group of every gate's bootstrap token. It may request certificates.
	BootstrapGroup = "system:bootstrappers:rbacgate"
	// BootstrapUserPrefix and a token's ID make the user that the API server gives it.
	BootstrapUserPrefix = "system:bootstrap:"

	nodeGroupPrefix = BootstrapGroup + ":node:"
)

// BootstrapGroups returns the extra groups of a token for node. They cannot hold
// a dot and a node's name cannot hold a colon, so one stands for the other, and no
// two nodes share a group.
func BootstrapGroups(node string) []string {
	return []string{BootstrapGroup, nodeGroupPrefix + strings.ReplaceAll(node, ".", ":")}
}

// BootstrapNode returns the node that a token with these groups was made for, or ""
// unless they name exactly one.
func BootstrapNode(groups []string) string {
	named := slices.DeleteFunc(slices.Clone(groups), func(group string) bool {
		return !strings.HasPrefix(group, nodeGroupPrefix)
	})
	if len(named) != 1 || strings.Contains(named[0], ".") {
		return ""
	}
	return strings.ReplaceAll(strings.TrimPrefix(named[0], nodeGroupPrefix), ":", ".")
}
