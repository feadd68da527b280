package main

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/testkit"
	"github.com/rbacgate/rbacgate/internal/version"
)

func TestOnlyAWorkstationsCommandsRunOnOtherSystems(t *testing.T) {
	for _, system := range []string{"darwin", "windows"} {
		for line, want := range map[string]string{
			"validate --preset=etcd --node-ip=10.0.0.5": "listener etcd",
			"check --timeout=x":                         "not a valid duration",
			"bootstrap-kubeconfig --ttl=x":              "not a valid duration",
			"":                                          "Each command has --help",
			"--version":                                 "rbacgate " + version.String(),
			"install --help":                            "Usage:",
			"install --no-such-flag":                    "install runs only on Linux",
			"--no-such-flag":                            "the gate runs only on Linux",
		} {
			var stdout strings.Builder
			err := newTree(system).execute(t.Context(), strings.Fields(line), &stdout, io.Discard)
			testkit.Contains(t, fmt.Sprint(stdout.String(), err), want)
		}
	}
}
