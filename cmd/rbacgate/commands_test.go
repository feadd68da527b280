package main

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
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

// Other packages declare no flag, but their problems have one as their key.
func TestEveryKeyOfAProblemIsAFlag(t *testing.T) {
	commands, source, found := newTree("linux").all, os.DirFS("../../internal"), 0
	key := regexp.MustCompile(`(?:\.(?:Add|Warn|flag)\(|\.(?:AddAs|WarnAs)\([\w.]+, |key = )"--([\w-]+)"`)
	testkit.Check(t, fs.WalkDir(source, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(source, path)
		for _, match := range key.FindAllStringSubmatch(string(text), -1) {
			if found++; !slices.ContainsFunc(commands, func(c *command) bool { return c.Flag(match[1]) != nil }) {
				t.Errorf("%s: no command has --%s", path, match[1])
			}
		}
		return err
	}))
	if found == 0 {
		t.Error("found no key")
	}
}
