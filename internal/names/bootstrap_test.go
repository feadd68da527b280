package names

import "testing"

func TestGroupsNameOneNode(t *testing.T) {
	for _, node := range []string{"a", "a.b", "a-b", "a--b", "a.b-c", "a-b.c", "node.node", "10.0.0.1"} {
		if got := BootstrapNode(append(BootstrapGroups(node), "system:bootstrappers")); got != node {
			t.Errorf("a token for %q is taken for %q", node, got)
		}
	}
	for _, groups := range [][]string{nil, {BootstrapGroup}, {nodeGroupPrefix}, {nodeGroupPrefix + "a.b"}, append(BootstrapGroups("a"), BootstrapGroups("b")...)} {
		if got := BootstrapNode(groups); got != "" {
			t.Errorf("%q is taken for node %q", groups, got)
		}
	}
}
