package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

const updateCommand = "go test ./cmd/rbacgate -run TestFlagsPage -update"

var update = flag.Bool("update", false, "write docs/flags.md")

func readDoc(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("../../docs/" + name)
	testkit.Check(t, err)
	return string(data)
}

func help(t *testing.T, command ...string) string {
	t.Helper()
	var stdout strings.Builder
	if err := run(t.Context(), append(command, "--help"), &stdout, io.Discard); err != nil {
		t.Fatalf("%s --help: %v", command, err)
	}
	return stdout.String()
}

func TestFlagsPage(t *testing.T) {
	var written strings.Builder
	written.WriteString("# Flags\n\nEach command's `--help`. To regenerate this page, run `" + updateCommand + "`.\n")
	section := func(command, text string) { fmt.Fprintf(&written, "\n## %s\n\n```text\n%s```\n", command, text) }
	mainHelp := help(t)
	section("rbacgate", mainHelp)
	_, servingFlags, _ := strings.Cut(mainHelp, "\nListeners and routes:")
	for _, c := range subcommands() {
		name := c.Name()
		text := help(t, name)
		testkit.Contains(t, text, "Usage:\n  rbacgate "+name, "Example")
		about, shared := strings.CutSuffix(text, "\nListeners and routes:"+servingFlags)
		if section("rbacgate "+name, about); shared {
			written.WriteString("\nIt takes the flags of [`rbacgate`](#rbacgate).\n")
		}
	}

	page := written.String()
	if *update {
		testkit.Check(t, os.WriteFile("../../docs/flags.md", []byte(page), 0o644))
	}
	if have := readDoc(t, "flags.md"); have != page {
		t.Errorf("docs/flags.md is out of date; run: %s\n%s", updateCommand, udiff.Unified("docs/flags.md", "--help", have, page))
	}
}

func TestConfigurationPageExamples(t *testing.T) {
	page := readDoc(t, "configuration.md")
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(page, -1)
	sessions := regexp.MustCompile("(?s)```console\n\\$ rbacgate (validate (?:[^\n]*\\\\\n)*[^\n]*)\n(.*?)```").FindAllStringSubmatch(page, -1)
	if len(blocks) != 2 || len(sessions) < 2 {
		t.Fatalf("found %d files and %d commands", len(blocks), len(sessions))
	}
	testkit.MustCompile(t, "--config-file="+testkit.File(t, blocks[0][1]+blocks[1][1])) // the second is one more route
	file := testkit.File(t, blocks[0][1])
	for _, session := range sessions {
		args := strings.Fields(strings.NewReplacer("\\\n", "", "'", "", "gate.yaml", file).Replace(session[1]))
		var stdout strings.Builder
		testkit.Check(t, run(t.Context(), args, &stdout, io.Discard))
		if stdout.String() != session[2] {
			t.Errorf("rbacgate %s prints:\n%s", session[1], stdout.String())
		}
	}

	flags := readDoc(t, "flags.md")
	ours := regexp.MustCompile(`(?m)^kubectl .*`).ReplaceAllString(page, "")
	for _, name := range regexp.MustCompile(`--[a-z][a-z0-9-]+`).FindAllString(ours, -1) {
		if !regexp.MustCompile(name + `[ [\n]`).MatchString(flags) {
			t.Errorf("the page names %s, which is not a flag", name)
		}
	}
}
