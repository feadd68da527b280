package install

import (
	"errors"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/cli"
)

const defaultTimeout = 5 * time.Minute

// Options is the command line of install or uninstall.
type Options struct {
	Components []string // none means the command's default
	PatchesDir string   // "" means the one that install last used
	Timeout    time.Duration
	DryRun     bool

	// Each of these replaces what the sidecar has, unless it is nil or "".
	Image               string
	Authority           string
	NodeName            *string
	NodeIPs             []netip.Addr
	BootstrapKubeconfig *string
	CertificatesFrom    *string
	SidecarArgs         []string

	Check       bool
	PatchesOnly bool

	flags   *cli.Flags
	nodeIPs []string
}

// AddInstallFlags declares the flags of install.
func (o *Options) AddInstallFlags(flags *cli.Flags) {
	o.flags = flags
	sidecars := flags.Group("Sidecars")
	sidecars.StringVar(&o.Image, "image", "", "The rbacgate image. Required the first time.")
	sidecars.StringSliceVar(&o.Components, "components", nil,
		"The static pods to work on: kube-scheduler, kube-controller-manager, etcd, kube-apiserver. Each restarts once. kube-apiserver also gets --anonymous-auth=false. Default: all that have a sidecar, or else the first two.")
	sidecars.String("node-name", "", "This node's name. Default: the kubelet's.")
	sidecars.StringSliceVar(&o.nodeIPs, "node-ip", nil, "The addresses to listen on, each an InternalIP of the Node. Default: the kubelet's.")
	sidecars.StringArrayVar(&o.SidecarArgs, "sidecar-arg", nil, "One more flag for the sidecars that serve metrics, such as --sidecar-arg=--log-format=json. Repeatable. Together they replace those of earlier runs, and --sidecar-arg= leaves none.")
	sidecars.StringVar(&o.Authority, "authority", "",
		"Who signs the serving certificates: own for \"rbacgate signer\", or cluster for the cluster's CA. With own, run install again each year. Default: as before on this node, or else own.")

	certificates := flags.Group("First certificates (default: signed with this node's kubeadm CA)")
	certificates.String("bootstrap-kubeconfig", "", "Let the sidecars request them, with this file from \"rbacgate bootstrap-kubeconfig\".")
	certificates.String("certificates-from", "",
		"Take them from this directory, and never rotate them: client.crt, serving.crt unless the authority is own, health.crt for kube-apiserver, each with its .key.")

	run := o.addRunFlags(flags)
	run.BoolVar(&o.Check, "check", false, "Change nothing, and fail if an installed sidecar or its patch has gone, or its credentials no longer fit the cluster's CA. It warns a month before a client certificate that install wrote expires.")
	run.BoolVar(&o.PatchesOnly, "patches-only", false, "Only write the patches, for a node that kubeadm has yet to set up.")
}

// AddUninstallFlags declares the flags of uninstall.
func (o *Options) AddUninstallFlags(flags *cli.Flags) {
	flags.Group("Sidecars").StringSliceVar(&o.Components, "components", nil,
		"The static pods to remove the sidecar from: kube-scheduler, kube-controller-manager, etcd, kube-apiserver. Each restarts once. Default: all that have one.")
	o.addRunFlags(flags)
}

func (o *Options) addRunFlags(flags *cli.Flags) *pflag.FlagSet {
	run := flags.Group("This run")
	run.StringVar(&o.PatchesDir, "patches-dir", "", "The directory of kubeadm patches. Default: the one last used, or "+defaultPatchesDir+".")
	run.DurationVar(&o.Timeout, "timeout", defaultTimeout, "How long each component has to come up again.")
	run.BoolVar(&o.DryRun, "dry-run", false, "Change nothing, and show what would change.")
	return run
}

// ValidateUninstall checks the flags that both commands have.
func (o *Options) ValidateUninstall(problems *cli.Problems) {
	if o.Components != nil && len(o.Components) == 0 {
		problems.Add("--components", "", "names no component", "name some, or leave the flag out")
	}
	for i, name := range o.Components {
		if o.Components[i] = strings.TrimSpace(name); len(componentsNamed(o.Components[i:i+1])) == 0 {
			problems.Add("--components", name, "not a static pod of kubeadm",
				"choose from kube-scheduler, kube-controller-manager, etcd and kube-apiserver; kube-proxy needs the DaemonSets")
		}
	}
	if o.Timeout <= 0 {
		problems.Add("--timeout", o.Timeout.String(), "not positive", "give a duration such as 5m")
	}
	if o.PatchesDir != "" {
		dir, err := filepath.Abs(o.PatchesDir)
		if err == nil && strings.HasPrefix(dir+"/", manifestsDir+"/") {
			err = errors.New("the kubelet would take the patches for pods")
		}
		if err != nil {
			problems.Add("--patches-dir", o.PatchesDir, err.Error(), "give a directory such as "+defaultPatchesDir)
		}
		o.PatchesDir = dir
	}
}

// ValidateInstall checks the flags. It reads nothing.
func (o *Options) ValidateInstall(problems *cli.Problems) {
	o.ValidateUninstall(problems)
	given := func(name string) (*string, string) {
		if !o.flags.Changed(name) {
			return nil, ""
		}
		return new(o.flags.Value(name)), o.flags.Value(name)
	}
	var nodeName, bootstrapKubeconfig, certificatesFrom string
	o.NodeName, nodeName = given("node-name")
	o.BootstrapKubeconfig, bootstrapKubeconfig = given("bootstrap-kubeconfig")
	o.CertificatesFrom, certificatesFrom = given("certificates-from")
	if certificatesFrom != "" { // a later run may start elsewhere
		dir, err := filepath.Abs(certificatesFrom)
		if err != nil {
			problems.Add("--certificates-from", certificatesFrom, err.Error(), "give an absolute path")
		}
		o.CertificatesFrom = &dir
	}
	if o.nodeIPs != nil {
		o.NodeIPs = []netip.Addr{}
	}
	o.SidecarArgs = slices.DeleteFunc(o.SidecarArgs, func(arg string) bool { return arg == "" })
	switch {
	case o.Image == "" && o.flags.Changed("image") && !o.Check:
		problems.Add("--image", "", "empty", "name the rbacgate image, or leave the flag out to keep the one that runs")
	case o.Image != "" && !isImageName(o.Image):
		problems.Add("--image", o.Image, "not an image name", "write it as REGISTRY/NAME:TAG")
	}
	if nodeName != "" && len(validation.IsDNS1123Subdomain(nodeName)) > 0 {
		problems.Add("--node-name", nodeName, "not a node's name", "give it as \"kubectl get nodes\" shows it")
	}
	for _, text := range o.nodeIPs {
		address, err := netip.ParseAddr(strings.TrimSpace(text))
		if address = address.Unmap(); err != nil || !address.IsGlobalUnicast() || address.Zone() != "" {
			problems.Add("--node-ip", text, "not an address that other hosts can reach", "give the node's InternalIP, without a port")
		} else if !slices.Contains(o.NodeIPs, address) {
			o.NodeIPs = append(o.NodeIPs, address)
		}
	}
	for _, arg := range o.SidecarArgs {
		if !strings.HasPrefix(arg, "-") || strings.ContainsFunc(arg, unicode.IsControl) {
			problems.Add("--sidecar-arg", arg, "not a flag", "write it as --sidecar-arg=--name=value")
		}
	}
	if bootstrapKubeconfig != "" && certificatesFrom != "" {
		problems.Add("--certificates-from", certificatesFrom, "conflicts with --bootstrap-kubeconfig", "give one of them")
	}
	if !slices.Contains([]string{"", authorityOwn, authorityCluster}, o.Authority) {
		problems.Add("--authority", o.Authority, "not an authority", "give own or cluster")
	}
	if o.Check && o.PatchesOnly {
		problems.Add("--check", "", "conflicts with --patches-only", "give one of them")
	}
}

// isImageName only keeps out what could be taken for a flag or for more than
// one word. The container runtime judges the rest.
func isImageName(name string) bool {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return !strings.HasPrefix(name, "-") && strings.Trim(name, alphanumeric+"-_./:@[]") == ""
}
