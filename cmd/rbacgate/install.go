package main

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/rbacgate/rbacgate/internal/admin/install"
	"github.com/rbacgate/rbacgate/internal/problem"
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

func newInstallCommand() *command {
	c := newCommand("install", "Add the sidecars to this kubeadm node.", installAbout)
	var o install.Options

	sidecars := c.flags.Group("Sidecars")
	sidecars.StringVar(&o.Image, "image", "", "The rbacgate image. Required the first time.")
	sidecars.StringSliceVar(&o.Components, "components", nil,
		"The static pods to work on: kube-scheduler, kube-controller-manager, etcd, kube-apiserver. Each restarts once. kube-apiserver also gets --anonymous-auth=false. Default: all that have a sidecar, or else the first two.")
	sidecars.String("node-name", "", "This node's name. Default: the kubelet's.")
	sidecars.StringSliceVar(&o.NodeIPs, "node-ip", nil, "The addresses to listen on, each an InternalIP of the Node. Default: the kubelet's.")
	sidecars.StringArrayVar(&o.SidecarArgs, "sidecar-arg", nil,
		"One more flag for the sidecars that serve metrics, such as --sidecar-arg=--log-format=json. Repeatable. Together they replace those of earlier runs, and --sidecar-arg= leaves none.")
	sidecars.StringVar(&o.Authority, "authority", "",
		"Who signs the serving certificates: own for \"rbacgate signer\", or cluster for the cluster's CA. With own, run install again each year. Default: as before on this node, or else own.")
	sidecars.String("signer-namespace", "",
		"The signer's namespace, which lists the monitors' certificates. Whoever owns it can read the metrics. Only for own, and added only with --image. Default: as before, or else that of the ClusterRoleBinding rbacgate-signer, read with admin.conf.")

	certificates := c.flags.Group("First certificates (default: signed with this node's kubeadm CA)")
	certificates.String("bootstrap-kubeconfig", "", "Let the sidecars request them, with this file from \"rbacgate bootstrap-kubeconfig\".")
	certificates.String("certificates-from", "",
		"Take them from this directory, and never rotate them: client.crt, serving.crt unless the authority is own, health.crt for kube-apiserver, each with its .key.")

	thisRun := nodeFlags(c, &o)
	onlyCheck := thisRun.Bool("check", false,
		"Change nothing, and fail if an installed sidecar or its patch has gone, or its credentials no longer fit the cluster's CA. It warns a month before a client certificate that install wrote expires.")
	onlyPatches := thisRun.Bool("patches-only", false, "Only write the patches, for a node that kubeadm has yet to set up.")

	given := func(name string) *string {
		if !c.flags.Changed(name) {
			return nil
		}
		return new(c.flags.Value(name))
	}
	c.run = func(ctx context.Context, _ []string, problems *problem.List) error {
		o.NodeName, o.BootstrapKubeconfig, o.CertificatesFrom = given("node-name"), given("bootstrap-kubeconfig"), given("certificates-from")
		o.SignerNamespace = given("signer-namespace")
		// An unset variable in a script must not turn an upgrade into a renewal.
		if o.Image == "" && c.flags.Changed("image") && !*onlyCheck {
			problems.Add("--image", "", "empty", "name the rbacgate image, or leave the flag out to keep the one that runs")
		}
		if *onlyCheck && *onlyPatches {
			problems.Add("--check", "", "conflicts with --patches-only", "give one of them")
		}
		o.Validate(problems)
		switch err := c.report(problems); {
		case err != nil:
			return err
		case *onlyCheck:
			return install.ThisHost().Check(o, c.OutOrStdout())
		case *onlyPatches:
			return install.ThisHost().WritePatches(o, c.OutOrStdout())
		}
		return install.ThisHost().Install(ctx, o, c.OutOrStdout())
	}
	return c
}

func newUninstallCommand() *command {
	c := newCommand("uninstall", "Remove them.", uninstallAbout)
	var o install.Options
	c.flags.Group("Sidecars").StringSliceVar(&o.Components, "components", nil,
		"The static pods to remove the sidecar from: kube-scheduler, kube-controller-manager, etcd, kube-apiserver. Each restarts once. Default: all that have one.")
	nodeFlags(c, &o)
	c.run = func(ctx context.Context, _ []string, problems *problem.List) error {
		o.Validate(problems)
		if err := c.report(problems); err != nil {
			return err
		}
		return install.ThisHost().Uninstall(ctx, o, c.OutOrStdout())
	}
	return c
}

// nodeFlags declares the flags of both commands, and returns their group.
func nodeFlags(c *command, o *install.Options) *pflag.FlagSet {
	group := c.flags.Group("This run")
	group.StringVar(&o.PatchesDir, "patches-dir", "", "The directory of kubeadm patches. Default: the one last used, or "+install.DefaultPatchesDir+".")
	group.DurationVar(&o.Timeout, "timeout", install.DefaultTimeout, "How long each component has to come up again.")
	group.BoolVar(&o.DryRun, "dry-run", false, "Change nothing, and show what would change.")
	return group
}
