package install

import (
	"maps"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const narrowed = "--authorize-presets-by=component"

// definitions returns the manifests, the patches and the state: all but the credentials.
func (n *fakeNode) definitions() map[string]string {
	files := n.files()
	maps.DeleteFunc(files, func(path, _ string) bool { return !strings.HasSuffix(path, ".yaml") && path != statePath })
	return files
}

// withGivenFiles takes the CA's key away, and returns the flag that names new certificates.
func (n *fakeNode) withGivenFiles() string {
	must(0, n.disk.remove(pkiDir+"ca.key"))(n.t)
	for name, p := range map[string]profile{"serving": servingProfile(testNode()), "client": clientProfile(testNode()), "health": healthProfile()} {
		n.putPair("/certs/"+name, must(p.sign(n.ca))(n.t))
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
			before, health := n.definitions(), n.get(configDir(byName(apiServerName))+"/"+healthFile)
			for _, args := range [][]string{{"install"}, {"install", "--image=" + goodImage}} {
				wantNoText(t, n.run(args...), "restarting")
				wantSame(t, n.definitions(), before)
				wantNoText(t, n.get(configDir(byName(apiServerName))+"/"+healthFile), health)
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
	n := newFakeNode(t)
	n.run(installArgs("--sidecar-arg=" + narrowed)...)
	before := n.definitions()
	bad := []string{"install", everything, cluster, "--image=" + brokenImage, "--sidecar-arg=", "--patches-dir=/srv/patches"}
	for change := 0; n.killedAt(change, bad); change++ {
		n.run("install")
		wantSame(t, n.definitions(), before)
	}
	wantSame(t, n.definitions(), before)
}

func TestAFirstInstallThatStoppedHalfWayIsFinished(t *testing.T) {
	n := newFakeNode(t)
	n.onProbe = func() {
		if _, p, _ := n.running(10257); p.sidecar() != nil {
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

	arguments := func() []any {
		return items(must(decodePod([]byte(n.manifest(etcdName)), byName(etcdName)))(t).sidecar(), "args")
	}
	old := arguments()
	n.run("install", "--components=etcd", "--sidecar-arg=--v=2")
	wantSame(t, arguments(), append(old, "--v=2"))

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
