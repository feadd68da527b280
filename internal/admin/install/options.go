package install

import (
	"errors"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/problem"
)

// DefaultTimeout lets a single node get over a restart of etcd.
const DefaultTimeout = 5 * time.Minute

// Who signs a sidecar's serving certificate.
const (
	authorityOwn     = "own"
	authorityCluster = "cluster"
)

// Options say what a command is to do. Each command takes them once they have passed Validate.
type Options struct {
	// Components are the static pods to work on. Nil means those that have a sidecar.
	Components []string
	// PatchesDir is kubeadm's directory of patches. "" means the one last used.
	PatchesDir string
	// Timeout is how long each component has to come up again.
	Timeout time.Duration
	DryRun  bool

	// Each of these replaces what a sidecar has, unless it is "".
	Image     string
	Authority string

	// Each of these replaces what a sidecar has, unless it is nil. So an empty one clears it.
	NodeName            *string
	NodeIPs             []string
	SignerNamespace     *string
	SidecarArgs         []string
	BootstrapKubeconfig *string
	CertificatesFrom    *string
}

// Validate reports bad values, and makes the directories absolute, since later runs use them too. It reads nothing.
func (o *Options) Validate(problems *problem.List) {
	if o.Components != nil && len(o.Components) == 0 {
		problems.Add("--components", "", "names no component", "name some, or leave the flag out")
	}
	for i, name := range o.Components {
		if o.Components[i] = strings.TrimSpace(name); len(componentsNamed(o.Components[i])) == 0 {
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
			problems.Add("--patches-dir", o.PatchesDir, err.Error(), "give a directory such as "+DefaultPatchesDir)
		}
		o.PatchesDir = dir
	}
	o.validateSidecar(problems)
	o.validateCertificates(problems)
}

func (o *Options) validateSidecar(problems *problem.List) {
	if !isImageName(o.Image) {
		problems.Add("--image", o.Image, "not an image name", "write it as REGISTRY/NAME:TAG")
	}
	if isSet(o.NodeName) && len(validation.IsDNS1123Subdomain(*o.NodeName)) > 0 {
		problems.Add("--node-name", *o.NodeName, "not a node's name", "give it as \"kubectl get nodes\" shows it")
	}
	if isSet(o.SignerNamespace) && len(validation.IsDNS1123Label(*o.SignerNamespace)) > 0 {
		problems.Add("--signer-namespace", *o.SignerNamespace, "not a namespace's name", "give the one that rbacgate signer runs in, such as rbacgate-system")
	}
	for _, text := range o.NodeIPs {
		if len(nodeAddresses(text)) == 0 {
			problems.Add("--node-ip", text, "not an address that other hosts can reach", "give the node's InternalIP, without a port")
		}
	}
	o.SidecarArgs = slices.DeleteFunc(o.SidecarArgs, func(arg string) bool { return arg == "" })
	for _, arg := range o.SidecarArgs {
		if !strings.HasPrefix(arg, "-") || strings.ContainsFunc(arg, unicode.IsControl) {
			problems.Add("--sidecar-arg", arg, "not a flag", "write it as --sidecar-arg=--name=value")
		}
	}
}

func (o *Options) validateCertificates(problems *problem.List) {
	if !slices.Contains([]string{"", authorityOwn, authorityCluster}, o.Authority) {
		problems.Add("--authority", o.Authority, "not an authority", "give own or cluster")
	}
	if !isSet(o.CertificatesFrom) {
		return
	}
	if isSet(o.BootstrapKubeconfig) {
		problems.Add("--certificates-from", *o.CertificatesFrom, "conflicts with --bootstrap-kubeconfig", "give one of them")
	}
	dir, err := filepath.Abs(*o.CertificatesFrom)
	if err != nil {
		problems.Add("--certificates-from", *o.CertificatesFrom, err.Error(), "give an absolute path")
	}
	o.CertificatesFrom = &dir
}

func isSet(option *string) bool { return option != nil && *option != "" }

// nodeAddresses returns, once each, those of the texts that are addresses which other hosts can reach.
func nodeAddresses(texts ...string) (addresses []netip.Addr) {
	for _, text := range texts {
		address, _ := netip.ParseAddr(strings.TrimSpace(text))
		if address = address.Unmap(); address.IsGlobalUnicast() && address.Zone() == "" && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// isImageName only keeps out what could be taken for a flag or for more than
// one word. The container runtime judges the rest.
func isImageName(name string) bool {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return !strings.HasPrefix(name, "-") && strings.Trim(name, alphanumeric+"-_./:@[]") == ""
}
