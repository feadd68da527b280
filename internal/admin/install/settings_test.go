package install

import (
	"maps"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/rbacgate/rbacgate/internal/pki"
)

const narrowed = "--authorize-presets-by=component"

// definitions returns the manifests, the patches and the state: all but the credentials.
func (n *fakeNode) definitions() map[string]string {
	all := n.files()
	maps.DeleteFunc(all, func(path, _ string) bool { return !strings.HasSuffix(path, ".yaml") && path != statePath })
	return all
}

// withGivenFiles takes the CA's key away, and returns the flag that names new certificates.
func (n *fakeNode) withGivenFiles() string {
	must(0, n.disk.remove(pkiDir+"ca.key"))(n.t)
	for name, p := range map[string]pki.Leaf{"serving": servingLeaf(testNode()), "client": clientLeaf(testNode()), "health": healthLeaf()} {
		n.putPair("/certs/"+name, issue(n.t, n.ca, p))
	}
	return "--certificates-from=" + n.disk.path("/certs")
}

func (n *fakeNode) withToken() string {
	n.put("/b.conf", n.kubeconfig("https://lb:6443", &clientcmdapi.AuthInfo{Token: "abcdef.0123456789abcdef"}))
	return "--bootstrap-kubeconfig=" + n.disk.path("/b.conf")
}

func TestFirstInstallGetsTheAuthorityOwn(t *testing.T) {
	n := newFakeNode(t)
	wantText(t, n.fail("install"), "--image: required")
	n.run(installArgs("--components=kube-apiserver")...)
	n.run("install", scheduler)
	n.wantAuthority("kube-scheduler", authorityOwn)
	n.run("uninstall")
	n.run(installArgs()...)
	n.wantAuthority("kube-controller-manager", authorityOwn)
}

func TestInstallAloneOnlyRenews(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]func(*fakeNode) []string{
		"own":             func(*fakeNode) []string { return nil },
		"cluster":         func(*fakeNode) []string { return []string{cluster} },
		"a token":         func(n *fakeNode) []string { return []string{cluster, n.withToken()} },
		"own, with files": func(n *fakeNode) []string { return []string{n.withGivenFiles()} },
		"all from files":  func(n *fakeNode) []string { return []string{cluster, n.withGivenFiles()} },
	} {
		t.Run(name, func(t *testing.T) {
			n := newFakeNode(t)
			n.edit(etcdName, ":2381", ":2383")
			n.run(installArgs(append(flags(n), "--components=etcd,kube-apiserver", "--patches-dir=/srv/patches",
				"--sidecar-arg="+narrowed, "--sidecar-arg=--outage-grace=15m", "--sidecar-arg=--node-ip=10.99.0.1")...)...)
			must(0, n.disk.remove("/b.conf"))(t)
			if n.disk.exists("/certs") {
				n.withGivenFiles()
			}
			before, health := n.definitions(), n.get(configDir(byName(apiServerName))+healthFile)
			for _, args := range [][]string{{"install"}, {"install", "--image=" + goodImage}} {
				wantNoText(t, n.run(args...), "restarting")
				wantSame(t, n.definitions(), before)
				wantNoText(t, n.get(configDir(byName(apiServerName))+healthFile), health)
			}

			n.put(manifestPath(byName(etcdName)), n.get(backupPath(byName(etcdName)))) // an upgrade without the patches
			n.run("install")
			wantSame(t, n.definitions(), before)
		})
	}
}

func TestAFlagReplacesOnlyItsOwnValue(t *testing.T) {
	n := newFakeNode(t)
	n.run(installArgs(scheduler, cluster, n.withToken(), "--sidecar-arg="+narrowed)...)
	n.run("install", "--image=example.test/rbacgate:2")
	wantText(t, n.manifest("kube-scheduler"), narrowed, "rbacgate:2", "--bootstrap-kubeconfig", "--node-ip=10.99.0.1,fd00::1")

	n.run("install", "--components=etcd")
	wantText(t, n.manifest(etcdName), narrowed, "rbacgate:2", "--node-name=cp1.example")
	n.wantAuthority(etcdName, authorityCluster)

	wantText(t, n.run("install", "--sidecar-arg=--v=$(NODE_NAME)"), "dropping "+narrowed)
	wantText(t, n.manifest(etcdName), "--v=$(NODE_NAME)", "spec.nodeName")
	wantNoText(t, n.manifest(etcdName), narrowed)
	n.run("install", "--sidecar-arg=")
	wantNoText(t, n.manifest(etcdName), "--v=")

	n.run("install", own)
	wantSame(t, n.credentialsOf(), []string{ownClient})
	n.run("install", n.withGivenFiles())
	wantText(t, n.fail("install", "--certificates-from="), "ca.key")
}

func TestAFailedRunIsNotRemembered(t *testing.T) {
	n := newSmallNode(t)
	n.put(manifestPath(byName(etcdName)), "---\n{kind: Pod, spec: {hostNetwork: true, containers: [{name: etcd, args: ['--listen-metrics-urls=http://127.0.0.1:2381']}]}}")
	n.run(installArgs(scheduler, "--sidecar-arg="+narrowed)...)
	before := n.definitions()
	bad := []string{"install", scheduler + ",etcd", cluster, "--image=" + brokenImage, "--sidecar-arg=", "--patches-dir=/srv/patches"}
	change := 0
	for ; n.killedAt(change, bad); change++ {
		n.run("install")
		wantSame(t, n.definitions(), before)
	}
	if change < 5 {
		t.Errorf("only %d changes", change)
	}
	wantSame(t, n.definitions(), before)
}

func TestAFirstInstallThatStoppedHalfWayIsFinished(t *testing.T) {
	n := newFakeNode(t)
	n.onProbe = func() {
		if n.hasSidecar(10257) {
			n.down, n.onProbe = "kube-controller-manager", func() {}
		}
	}
	n.fail(installArgs()...)
	n.down = ""
	n.run(installArgs()...)
	wantSame(t, n.run("install", "--check"), "kube-scheduler: ok\nkube-controller-manager: ok\n")

	n.run("uninstall", scheduler)
	n.run("install")
	wantSame(t, n.run("install", "--check"), "kube-controller-manager: ok\n")
}

func TestFormat1KeepsItsSettingsAndItsImagesArguments(t *testing.T) {
	n := newFakeNode(t)
	n.withFormat1()
	n.withKubelet("https://10.99.0.1:6443", "cp1.example")
	n.edit("kube-scheduler", "    - --outage-grace=15m\n", "    - --outage-grace=15m\n    - "+narrowed+"\n")
	before := n.manifest("kube-scheduler")
	wantNoText(t, n.run("install"), "restarting")
	wantSame(t, n.manifest("kube-scheduler"), before)
	wantSame(t, n.credentialsOf(), clusterCredentials())

	old := n.live(etcdName).sidecar().Args
	n.run("install", "--components=etcd", "--sidecar-arg=--v=2")
	wantSame(t, n.live(etcdName).sidecar().Args, append(old, "--v=2"))

	n.run("install", "--image=example.test/rbacgate:2")
	wantText(t, n.manifest("kube-scheduler"), narrowed, "rbacgate:2")
	n.wantAuthority("kube-scheduler", authorityCluster)
}

func TestFilesOfAnUnrecordedDirectoryAreNotReplaced(t *testing.T) {
	n := newFakeNode(t)
	flag := n.withGivenFiles()
	n.putPair(pkiDir+"ca", n.ca)
	n.run(installArgs(cluster, flag)...)
	n.put(statePath, `{"format":1,"patchesDir":"/etc/kubernetes/patches"}`)
	before := n.files()
	wantText(t, n.fail("install"), "--certificates-from", "not on record")
	n.wantFiles(before)
	n.run(installArgs(flag)...)
	n.run("install")
}
