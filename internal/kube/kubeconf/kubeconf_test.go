package kubeconf_test

import (
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/kube/kubeconf"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestBadKubeconfigShowsNoSecret(t *testing.T) {
	t.Parallel()
	const header = "apiVersion: v1\nkind: Config\n"
	for content, want := range map[string]string{
		header + "users:\n- {name: a, user: {token: SECRET}}\n- {name: a, user: {token: SECRET}}\n": `duplicate name "a"`,
		header + "users:\n- {name: a, user: {token: !!int SECRET}}\n":                               "not a valid kubeconfig",
		header + "users: [\n": "yaml: line 3",
	} {
		path := testkit.File(t, content)
		_, err := kubeconf.FindConfig(path)
		if err == nil || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("got %v", err)
			continue
		}
		testkit.Contains(t, err.Error(), path, want)
	}
}
