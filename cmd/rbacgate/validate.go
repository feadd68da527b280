package main

import (
	"context"

	"github.com/rbacgate/rbacgate/internal/admin/validate"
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
	paths := c.flags.Group("Manifests").StringArrayP("filename", "f", nil,
		"A `file` or directory of manifests, or - for standard input. Repeatable. Takes no other flag but -R.")
	recursive := c.flags.Group("Manifests").BoolP("recursive", "R", false, "Also read the directories below one that -f names.")
	s := servingFlags(c.flags)
	c.run = func(_ context.Context, _ []string, problems *problem.List) error {
		if s.wantsVersion() {
			printVersion(c.Command)
			return nil
		}
		if len(*paths) > 0 {
			for _, name := range c.flags.Given() {
				if name != "filename" && name != "recursive" {
					problems.Add("--"+name, "", "does not go with -f, which takes the flags from the manifests", "leave it out")
				}
			}
			if err := problems.Err(); err != nil {
				return err
			}
			return validate.Run(validate.Options{Paths: *paths, Recursive: *recursive, Stdin: c.InOrStdin(), Compile: compileContainer}, c.OutOrStdout(), c.ErrOrStderr())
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

// compileContainer is a validate.Compile. It takes the arguments as run does.
func compileContainer(args []string, readConfig func(string) ([]byte, error), problems *problem.List) (runs validate.Program) {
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
			runs.Table, runs.NeedsAPI = t.gate.Table, t.gate.NeedsAPI
		}
	case c.check != nil:
		_, err := c.parse(args, problems)
		printsOnly, runs.Controller = err != nil, err == nil
	default:
		runs.Unchecked = c.Name()
	}
	if printsOnly {
		problems.Add("args", "", "only print the help or the version", "give the flags to serve with")
	}
	return runs
}
