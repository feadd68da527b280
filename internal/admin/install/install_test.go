package install

import (
	"context"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/rbacgate/rbacgate/internal/admin/shell"
)

func TestInstallWritesFormat1(t *testing.T) {
	n := newFakeNode(t)
	before := n.files()
	out := n.run(installArgs(everything, cluster)...)
	wantText(t, out, "kubeadm upgrade node --patches /etc/kubernetes/patches\n", "token discovery stops working")

	want := map[string]fs.FileMode{
		"/etc/kubernetes/rbacgate/install.json":              0o600,
		"/etc/kubernetes/rbacgate/kube-apiserver/health.pem": 0o640,
	}
	for _, c := range allComponents() {
		want["/etc/kubernetes/patches/"+c.name+"-rbacgate.yaml"] = 0o644
		want["/etc/kubernetes/rbacgate/backup/"+c.name+".yaml"] = 0o600
		if !c.isAPIServer() {
			want["/etc/kubernetes/rbacgate/"+c.name+"/kubeconfig"] = 0o640
			for _, name := range []string{"format", "client.pem", "serving.pem"} {
				want["/var/lib/rbacgate/"+c.name+"/"+name] = 0o600
			}
		}
	}
	got := map[string]fs.FileMode{}
	for path := range n.files() {
		if before[path] == "" {
			got[path] = must(os.Stat(n.disk.path(path)))(t).Mode()
		}
	}
	wantSame(t, got, want)
	wantSame(t, n.get(statePath), `{"format":1,"patchesDir":"/etc/kubernetes/patches","sidecars":{"kube-apiserver":{"nodeName":"cp1.example"}}}`+"\n")
	n.run("install", "--check")

	n.run("uninstall")
	n.wantFiles(before)
	if n.disk.exists(stateDir) || n.disk.exists(certsRoot) {
		t.Error("a directory of ours is left")
	}
	wantText(t, n.run("uninstall"), "No sidecar to remove")
}

func TestDefaultLeavesEtcdAndTheAPIServerAlone(t *testing.T) {
	n := newFakeNode(t)
	wantNoText(t, n.run(installArgs()...), "Warning")
	for _, c := range allComponents() {
		untouched := n.manifest(c.name) == stockManifest(t, c)
		wantSame(t, untouched, c.name == etcdName || c.isAPIServer())
	}
}

func TestRepeatOnlySignsAgain(t *testing.T) {
	n := newFakeNode(t)
	n.run(installArgs(everything, cluster)...)
	first := n.files()
	wantNoText(t, n.run(installArgs(everything)...), "restarting")
	for path, content := range n.files() {
		wantSame(t, content != first[path], path[len(path)-4:] == ".pem")
	}
}

func TestDryRunChangesNothing(t *testing.T) {
	n := newFakeNode(t)
	before := n.files()
	out := n.run(installArgs("--dry-run", "--image=example.test/rbacgate:2")...)
	wantText(t, out, "+++ /etc/kubernetes/manifests/kube-scheduler.yaml", "+    - --preset=kube-scheduler", "+++ /etc/kubernetes/patches/", "would be pulled")
	n.wantFiles(before)
	wantSame(t, n.pulled, nil)

	n.run(installArgs()...)
	before = n.files()
	wantText(t, n.run("uninstall", "--dry-run"), "-    - --preset=kube-scheduler", "/var/lib/rbacgate/kube-scheduler would be removed")
	n.wantFiles(before)
}

func TestFailedFirstInstallLeavesNothing(t *testing.T) {
	n := newFakeNode(t)
	n.put("/var/log/pods/kube-system_kube-scheduler-cp1.example_1/rbacgate/0.log", "2026-01-01T00:00:00Z stderr F bad flag\x1b[0m\n")
	before := n.files()
	out := n.fail(installArgs(everything, "--image="+brokenImage)...)
	wantText(t, out, "the sidecar does not answer at https://10.99.0.1:10259/healthz", "rolled back", "\n  bad flag [0m\n")
	wantNoText(t, out, "kube-controller-manager: restarting")
	n.wantFiles(before)
}

func TestFailedUpdateReturnsToTheWorkingSidecar(t *testing.T) {
	n := newFakeNode(t)
	n.run(installArgs()...)
	manifest, patch := n.manifest("kube-scheduler"), n.get("/etc/kubernetes/patches/kube-scheduler-rbacgate.yaml")
	n.fail(installArgs("--image=" + brokenImage)...)
	wantSame(t, n.manifest("kube-scheduler"), manifest)
	wantSame(t, n.get("/etc/kubernetes/patches/kube-scheduler-rbacgate.yaml"), patch)
	n.run("install", "--check", "--image="+goodImage)
}

func TestTheOldSidecarDoesNotPassForTheNew(t *testing.T) {
	n := newFakeNode(t)
	n.run(installArgs()...)
	manifest := n.manifest("kube-scheduler")
	n.stuck = map[string][]byte{"kube-scheduler": []byte(manifest)}
	out := n.fail(installArgs("--image=example.test/rbacgate:2")...)
	wantText(t, out, "the kubelet has not restarted kube-scheduler", "its manifest was rolled back")
	wantSame(t, n.manifest("kube-scheduler"), manifest)
	wantSame(t, n.pulled, []string{"example.test/rbacgate:2"})
}

func TestAListenerOnAnotherAddressIsNotWaitedFor(t *testing.T) {
	n := newFakeNode(t)
	before := n.files()
	n.foreign = []socket{{netip.MustParseAddr("10.99.0.100"), "1"}}
	n.run(installArgs()...)
	n.run("uninstall")
	n.wantFiles(before)
}

func TestRollbackKeepsWhatChangedMeanwhile(t *testing.T) {
	n := newFakeNode(t)
	want := replaced(t, n.manifest("kube-scheduler"), "v1.34.3", "v1.35.0")
	n.onProbe = func() {
		if n.hasSidecar(10259) {
			n.edit("kube-scheduler", "v1.34.3", "v1.35.0")
			n.onProbe = func() {}
		}
	}
	n.fail(installArgs("--image=" + brokenImage)...)
	wantSame(t, n.manifest("kube-scheduler"), want)
}

func TestAnEditDuringTheRunIsNotOverwritten(t *testing.T) {
	n := newFakeNode(t)
	n.disk.beforeChange = func() { n.put(manifestPath(byName(etcdName)), "# mine\n"+stockManifest(t, byName(etcdName))) }
	wantText(t, n.fail(installArgs(everything)...), "etcd: its manifest changed during this run")
	wantNoText(t, n.manifest(etcdName), "rbacgate")
}

func TestInterruptRollsBack(t *testing.T) {
	n := newFakeNode(t)
	before := n.files()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	n.disk.beforeChange = cancel
	_, err := n.try(ctx, installArgs()...)
	wantText(t, err.Error(), "interrupted; its manifest was rolled back")
	n.wantFiles(before)
}

// newSmallNode has only a scheduler, with a short manifest, for the tests that make hundreds of runs.
func newSmallNode(t *testing.T) *fakeNode {
	n := newFakeNode(t)
	must(0, n.disk.remove(manifestsDir))(t)
	n.put(manifestPath(byName(schedulerName)),
		"kind: Pod\nspec:\n  containers:\n  - command: [kube-scheduler, --bind-address=127.0.0.1]\n    name: kube-scheduler\n  hostNetwork: true\n")
	return n
}

// killedAt runs a command, ends it without any clean-up before its change of
// that number, and reports whether it got that far.
func (n *fakeNode) killedAt(change int, args []string) (killed bool) {
	type kill struct{}
	n.disk.beforeChange = func() {
		if change--; change < 0 {
			panic(kill{})
		}
	}
	defer func() {
		n.disk.beforeChange = func() {}
		if cause := recover(); cause != nil {
			if killed = cause == (kill{}); !killed {
				panic(cause)
			}
		}
	}()
	_, _ = n.try(n.t.Context(), args...)
	return false
}

func TestKilledAtEveryStep(t *testing.T) {
	t.Parallel()
	const one = "--components=kube-scheduler"
	good, broken, uninstall := installArgs(one, cluster), installArgs(one, cluster, "--image="+brokenImage), []string{"uninstall"}
	for name, tt := range map[string]struct{ first, killed, then []string }{
		"install, then install":     {uninstall, good, good},
		"install, then uninstall":   {uninstall, good, uninstall},
		"uninstall, then uninstall": {good, uninstall, uninstall},
		"uninstall, then install":   {good, uninstall, good},
		"bad install, repeated":     {uninstall, broken, broken},
		"bad update, repeated":      {good, broken, broken},
		"move, repeated":            {good, installArgs(one, own), installArgs(one, own)},
	} {
		t.Run(name, func(t *testing.T) {
			n := newSmallNode(t)
			stock := n.files()
			outcome := func() []string {
				_, _ = n.try(t.Context(), tt.then...)
				result := append(slices.Sorted(maps.Keys(n.files())), n.manifest("kube-scheduler"))
				n.run(uninstall...)
				n.wantFiles(stock)
				n.run(tt.first...)
				return result
			}
			n.run(tt.first...)
			want := outcome()
			change := 0
			for ; n.killedAt(change, tt.killed); change++ {
				wantSame(t, outcome(), want)
			}
			if change < 5 {
				t.Errorf("only %d changes", change)
			}
		})
	}
}

func TestCheck(t *testing.T) {
	n := newFakeNode(t)
	wantText(t, n.fail("install", "--check"), "no sidecar is installed")
	n.run(installArgs(everything)...)
	wantText(t, n.fail("install", "--check", "--image=other"), "runs localhost/rbacgate:dev, not other")

	n.put(manifestPath(byName(etcdName)), stockManifest(t, byName(etcdName)))
	must(0, n.disk.remove(patchPath(DefaultPatchesDir, byName("kube-scheduler"))))(t)
	before := n.files()
	wantText(t, n.fail("install", "--check"), "etcd.yaml has no sidecar", "kube-scheduler-rbacgate.yaml is missing",
		"kube-apiserver: ok", "--components=kube-scheduler,etcd")
	n.wantFiles(before)
	n.run(installArgs("--components=kube-scheduler,etcd")...)
	n.run("install", "--check")
}

func TestPatchesDirIsRememberedAndQuoted(t *testing.T) {
	const dir = "/srv/it's $(mine)"
	// Before the test turns parallel: until a child execs, it holds every open
	// descriptor, and so the locks and listeners that other tests have closed.
	wantSame(t, string(must(exec.Command("sh", "-c", "printf %s "+shell.Join(dir)).Output())(t)), dir)

	n := newFakeNode(t)
	n.put(dir+"/etcd.yaml", "theirs")
	before := n.files()
	n.run(installArgs()...)
	out := n.run(installArgs("--components=etcd", "--patches-dir="+dir)...)
	wantText(t, out, "kubeadm upgrade node --patches "+shell.Join(dir)+"\n")
	wantSame(t, len(must(os.ReadDir(n.disk.path(dir)))(t)), 4)
	wantSame(t, len(must(os.ReadDir(n.disk.path(DefaultPatchesDir)))(t)), 0)
	n.run("install", "--check")
	n.run("uninstall")
	n.wantFiles(before)
}

func TestUninstallOneComponent(t *testing.T) {
	n := newFakeNode(t)
	n.run(installArgs(everything)...)
	n.run("uninstall", "--components=etcd")
	wantSame(t, n.manifest(etcdName), stockManifest(t, byName(etcdName)))
	wantSame(t, n.run("install", "--check"), "kube-scheduler: ok\nkube-controller-manager: ok\nkube-apiserver: ok\n")
}

func TestUninstallAfterKubeadmReset(t *testing.T) {
	n := newFakeNode(t)
	n.run(installArgs()...)
	must(0, n.disk.remove(manifestPath(byName("kube-scheduler"))))(t)
	n.run("uninstall")
	wantSame(t, n.disk.exists(stateDir) || n.disk.exists(manifestPath(byName("kube-scheduler"))), false)
}

func TestManifestKeepsItsLinkAndMode(t *testing.T) {
	n := newFakeNode(t)
	link, target := n.disk.path(manifestPath(byName("kube-scheduler"))), n.disk.path("/scheduler.yaml")
	must(0, os.Rename(link, target))(t)
	must(0, os.Symlink(target, link))(t)
	must(0, os.Chmod(target, 0o640))(t)
	n.run(installArgs()...)
	wantText(t, n.get("/scheduler.yaml"), "--preset=kube-scheduler")
	wantSame(t, must(os.Readlink(link))(t), target)
	wantSame(t, must(os.Stat(target))(t).Mode(), 0o640)
}
