package main

import (
	"context"
	"io"

	"github.com/rbacgate/rbacgate/internal/admin/install"
	"github.com/rbacgate/rbacgate/internal/cli"
)

const installAbout = `
Add rbacgate as a sidecar to the static pods of this kubeadm control-plane node.
It changes one component at a time, rolls back one that does not come up, and is
safe to repeat. Run it as root, after "kubectl apply -f deploy/signer.yaml", or
deploy/static-pods.yaml for --authority=cluster.

It remembers the flags of its last good run, so with none it only renews the
certificates. A flag that is given replaces its value, and an empty one clears it.

Usage:
  rbacgate install [flags]

Example:
  rbacgate install --image=localhost/rbacgate:dev --components=kube-scheduler,kube-controller-manager,etcd
`

const uninstallAbout = `
Remove the sidecars that "rbacgate install" added to this node, with their
patches and keys. Other changes to the manifests stay. Run it as root.

Usage:
  rbacgate uninstall [flags]

Example:
  rbacgate uninstall --components=etcd --dry-run
`

func runInstall(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	var options install.Options
	var problems cli.Problems
	flags := cli.NewFlags("rbacgate install", installAbout)
	options.AddInstallFlags(flags)
	if _, err := flags.Parse(args, 0, stdout, &problems); err != nil {
		return err
	}
	options.ValidateInstall(&problems)
	printWarnings(stderr, &problems)
	if err := problems.Err(); err != nil {
		return err
	}
	return install.ThisHost().Install(ctx, &options, stdout)
}

func runUninstall(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	var options install.Options
	var problems cli.Problems
	flags := cli.NewFlags("rbacgate uninstall", uninstallAbout)
	options.AddUninstallFlags(flags)
	if _, err := flags.Parse(args, 0, stdout, &problems); err != nil {
		return err
	}
	options.ValidateUninstall(&problems)
	printWarnings(stderr, &problems)
	if err := problems.Err(); err != nil {
		return err
	}
	return install.ThisHost().Uninstall(ctx, &options, stdout)
}
