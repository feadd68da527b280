package install

import "path/filepath"

// Where install reads and writes. Later releases must be able to upgrade and
// remove what this one wrote; docs/configuration.md describes it as format 1.
const (
	kubernetesDir       = "/etc/kubernetes"
	manifestsDir        = kubernetesDir + "/manifests"
	kubeletKubeconfig   = kubernetesDir + "/kubelet.conf"
	adminKubeconfig     = kubernetesDir + "/admin.conf"
	schedulerKubeconfig = kubernetesDir + "/scheduler.conf"

	// DefaultPatchesDir holds the kubeadm patches until another directory is named.
	DefaultPatchesDir = kubernetesDir + "/patches"
	stateDir          = kubernetesDir + "/rbacgate"
	statePath         = stateDir + "/install.json"
	backupsDir        = stateDir + "/backup"
	certsRoot         = "/var/lib/rbacgate"

	// The files of a configDir. Each way to get certificates has names of its
	// own, so that a sidecar that is rolled back to still finds its files.
	kubeconfigFile          = "/kubeconfig"
	bootstrapKubeconfigFile = "/bootstrap.kubeconfig"
	clientKubeconfigFile    = "/client.kubeconfig"
	servingFile             = "/serving.pem"
	healthFile              = "/health.pem"

	// ownSubdir of a certsDir is the certificate directory under the authority own.
	// The two authorities share no key, and a move can be rolled back.
	ownSubdir = "/own"

	// Where a sidecar sees its configDir and its certsDir.
	configMount = "/etc/rbacgate"
	certsMount  = "/var/lib/rbacgate"
)

const notKubeadm = "sidecars need a control-plane node with kubeadm's layout, and elsewhere the DaemonSets do the job (docs/install.md)"

func manifestPath(c component) string { return manifestsDir + "/" + c.name + ".yaml" }
func configDir(c component) string    { return stateDir + "/" + c.name }
func certsDir(c component) string     { return certsRoot + "/" + c.name }

// backupPath holds the manifest without the sidecar.
func backupPath(c component) string { return backupsDir + "/" + c.name + ".yaml" }

// rollbackPath holds the manifest that last worked, while a new one is on trial.
func rollbackPath(c component) string { return backupsDir + "/" + c.name + ".rollback.yaml" }

// patchPath starts with the target's name, or kubeadm would ignore the file.
func patchPath(dir string, c component) string { return filepath.Join(dir, c.name+"-rbacgate.yaml") }
