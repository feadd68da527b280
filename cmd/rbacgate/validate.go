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
	"github.com/rbacgate/rbacgate/internal/cli"
	"github.com/rbacgate/rbacgate/internal/files"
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

func runValidate(_ context.Context, args []string, stdout, stderr io.Writer) error {
	flags := cli.NewFlags("rbacgate validate", validateAbout)
	files := flags.Group("Manifests").StringArrayP("filename", "f", nil,
		"A `file` or directory of manifests, or - for standard input. Repeatable. Takes no other flag but -R.")
	recursive := flags.Group("Manifests").BoolP("recursive", "R", false, "Also read the directories below one that -f names.")
	s := newServing(flags)
	var problems cli.Problems
	if err := s.parse(args, stdout, &problems); err != nil {
		return err
	}
	if len(*files) > 0 {
		for _, name := range flags.Given() {
			if name != "filename" && name != "recursive" {
				problems.Add("--"+name, "", "does not go with -f, which takes the flags from the manifests", "leave it out")
			}
		}
		return validateManifests(*files, *recursive, stdout, stderr, &problems)
	}
	if *recursive {
		problems.Add("--recursive", "", "goes only with -f", "leave it out")
	}
	if err := s.check(true, &problems); err != nil {
		return err
	}
	for _, warning := range s.warnings {
		_, _ = fmt.Fprintln(stderr, "warning:", warning)
	}
	return route.Print(stdout, s.Table.Listeners)
}

func validateManifests(names []string, recursive bool, stdout, stderr io.Writer, problems *cli.Problems) error {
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

// compileContainer is a validate.Compile.
func compileContainer(args []string, readConfig files.ReadFunc, problems *cli.Problems) (gate validate.Gate) {
	var err error
	switch name, args := splitCommand(args); name {
	case "":
		s := newServing(cli.NewFlags("rbacgate", ""))
		s.routes.ReadElsewhere = readConfig
		if err = s.parse(args, io.Discard, problems); err == nil {
			_ = s.check(true, problems) // the verdict lists them
			gate = validate.Gate{Result: s.Result}
		}
	case "approver":
		_, err = parseApprover(args, io.Discard, problems)
		gate.Controller = err == nil
	case "signer":
		_, err = parseSigner(args, io.Discard, problems)
		gate.Controller = err == nil
	case "help", "version":
		err = cli.ErrHelp
	default:
		if _, known := findCommand(name, problems); known {
			gate.Unchecked = name
		}
	}
	if err != nil {
		problems.Add("args", "", "only print the help or the version", "give the flags to serve with")
	}
	return gate
}
