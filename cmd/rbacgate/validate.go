package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rbacgate/rbacgate/internal/admin/validate"
	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/route"
)

const validateAbout = `
Check the serving flags and the files they name, and print the route table. With -f,
check each kube-rbac-proxy or rbacgate container in manifests instead: whether it will
start with rbacgate's image, and what will differ. Nothing is served, written or called.

Usage:
  rbacgate validate [flags]
  rbacgate validate -f FILE

Examples:
  rbacgate validate --preset=kube-scheduler --node-ip=10.0.0.5
  kubectl get deployments,daemonsets,statefulsets,configmaps -A -o yaml | rbacgate validate -f -`

func newValidateCommand() *command {
	c := newCommand("validate [-f FILE]", "Check flags and files, or the gates in manifests, offline.", validateAbout)
	c.portable = true
	files := c.flags.Group("Manifests").StringArrayP("filename", "f", nil,
		"A `file` or directory of manifests, or - for standard input. Repeatable. Takes no other flag but -R.")
	recursive := c.flags.Group("Manifests").BoolP("recursive", "R", false, "Also read the directories below one that -f names.")
	s := servingFlags(c.flags)
	c.run = func(_ context.Context, _ []string, problems *problem.List) error {
		if s.wantsVersion() {
			printVersion(c.Command)
			return nil
		}
		if len(*files) > 0 {
			for _, name := range c.flags.Given() {
				if name != "filename" && name != "recursive" {
					problems.Add("--"+name, "", "does not go with -f, which takes the flags from the manifests", "leave it out")
				}
			}
			return validateManifests(*files, *recursive, c.OutOrStdout(), c.ErrOrStderr(), problems)
		}
		if *recursive {
			problems.AddAs(problem.Missing, "--recursive", "", "goes only with -f", "leave it out")
		}
		if s.check(true, problems); problems.Err() != nil {
			return problems.Err()
		}
		c.warn(problems)
		return route.Print(c.OutOrStdout(), s.Table.Listeners)
	}
	return c
}

func validateManifests(names []string, recursive bool, stdout, stderr io.Writer, problems *problem.List) error {
	if err := problems.Err(); err != nil {
		return err
	}
	var set validate.Set
	files, skipped := manifestFiles(names, recursive)
	if len(skipped) > 0 {
		_, _ = fmt.Fprintf(stderr, "warning: the directories %q were not read; add -R to read them\n", skipped)
	}
	for _, file := range files {
		if err := readManifests(&set, file); err != nil {
			problems.Add("-f", file, err.Error(), "give YAML or JSON that kubectl apply would take; render a chart with helm template first")
			return problems.Err()
		}
	}
	return validate.Report(stdout, &set, compileContainer)
}

// manifestFiles replaces each directory with the manifests in it, as kubectl does.
func manifestFiles(names []string, recursive bool) (files, skipped []string) {
	for _, name := range names {
		entries, err := os.ReadDir(name)
		if name == "-" || err != nil { // if it is no file either, reading it says why
			files = append(files, name)
			continue
		}
		for _, entry := range entries {
			switch path := filepath.Join(name, entry.Name()); {
			case entry.IsDir() && strings.HasPrefix(entry.Name(), "."): // such as .git
			case entry.IsDir() && recursive:
				below, _ := manifestFiles([]string{path}, true)
				files = append(files, below...)
			case entry.IsDir():
				skipped = append(skipped, path)
			case slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)):
				files = append(files, path)
			}
		}
	}
	return files, skipped
}

func readManifests(set *validate.Set, name string) error {
	if name == "-" {
		return set.Read("stdin", os.Stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return set.Read(name, file)
}

// compileContainer is a validate.Compile. It takes the arguments as run does.
func compileContainer(args []string, readConfig files.ReadFunc, problems *problem.List) (gate validate.Gate) {
	t := newTree("linux")
	var printsOnly bool
	switch c, args := t.find(args); {
	case c == nil:
		printsOnly = true
	case c == t.root && t.refuseUnknown(args, problems):
	case c == t.root:
		_, err := c.parse(args, problems)
		if printsOnly = err != nil || t.gate.wantsVersion(); !printsOnly {
			t.gate.routes.ReadElsewhere = readConfig
			t.gate.check(true, problems)
			gate.Result = t.gate.Result
		}
	case c.check != nil:
		_, err := c.parse(args, problems)
		printsOnly, gate.Controller = err != nil, err == nil
	case c.Name() == "approver":
		_, err := parseApprover(args, io.Discard, problems)
		printsOnly, gate.Controller = err != nil, err == nil
	case c.Name() == "signer":
		_, err := parseSigner(args, io.Discard, problems)
		printsOnly, gate.Controller = err != nil, err == nil
	default:
		gate.Unchecked = c.Name()
	}
	if printsOnly {
		problems.Add("args", "", "only print the help or the version", "give the flags to serve with")
	}
	return gate
}
