package install

import (
	"net/netip"
	"os"
	"strings"
	"testing"
)

// withAuthentication mounts /srv/auth, inside another mount, for --authentication-config, and writes a file.
func withAuthentication(path, content string) func(*fakeNode) {
	return func(n *fakeNode) {
		n.edit(apiServerName, "--allow-privileged=true", "--authentication-config=/etc/kubernetes/pki/auth/a.yaml")
		n.edit(apiServerName, "    volumeMounts:\n", "    volumeMounts:\n    - {name: auth, mountPath: /etc/kubernetes/pki/auth/, subPath: auth}\n")
		n.edit(apiServerName, "  volumes:\n", "  volumes:\n  - {name: auth, hostPath: {path: /srv}}\n")
		n.put(path, content)
	}
}

// withoutProbeHosts gives the controller manager the probes that kubeadm writes for a wildcard address.
func withoutProbeHosts(n *fakeNode) {
	c := byName("kube-controller-manager")
	n.put(manifestPath(c), strings.ReplaceAll(n.manifest(c.name), "        host: 127.0.0.1\n", ""))
}

func TestAuthenticationConfigWithoutAnonymousIsAccepted(t *testing.T) {
	n := newFakeNode(t)
	withAuthentication("/srv/auth/a.yaml", "\ufeff---\r\njwt: []\r\n")(n)
	n.run(installArgs("--components=kube-apiserver")...)
}

func TestCheckFindsProbesThatReachTheSidecar(t *testing.T) {
	n := newFakeNode(t)
	n.run(installArgs()...)
	withoutProbeHosts(n)
	wantText(t, n.fail("install", "--check"), "kube-scheduler: ok", "first set host: 127.0.0.1")
}

func TestLinkedPatchesDir(t *testing.T) {
	n := newFakeNode(t)
	n.put("/srv/patches/theirs.yaml", "")
	must(0, os.Symlink(n.disk.path("/srv/patches"), n.disk.path(DefaultPatchesDir)))(t)
	wantText(t, n.run(installArgs()...), "kubeadm upgrade node --patches /etc/kubernetes/patches/\n")
	must(0, os.Symlink(n.disk.path(manifestsDir), n.disk.path("/srv/link")))(t)
	wantText(t, n.fail(installArgs("--patches-dir=/srv/link")...), "would take the patches for pods")
}

func TestRefusalsChangeNothing(t *testing.T) {
	t.Parallel()
	edit := func(name, old, replacement string) func(*fakeNode) {
		return func(n *fakeNode) { n.edit(name, old, replacement) }
	}
	put := func(path, content string) func(*fakeNode) { return func(n *fakeNode) { n.put(path, content) } }
	const kcm = "kube-controller-manager"
	tests := map[string]struct {
		prepare func(*fakeNode)
		args    []string
		want    []string
	}{
		"missing image":     {args: []string{"--image=" + missingImage}, want: []string{missingImage, "cannot be pulled: not found"}},
		"wildcard":          {prepare: edit(kcm, "=127.0.0.1", "=0.0.0.0"), want: []string{"listens on 0.0.0.0:10257", "set --bind-address=127.0.0.1"}},
		"IPv6 wildcard":     {prepare: edit(kcm, "--bind-address=127.0.0.1", "--bind-address\n    - '::'"), want: []string{"listens on [::]:10257"}},
		"default bind":      {prepare: edit(kcm, "    - --bind-address=127.0.0.1\n", ""), want: []string{"listens on 0.0.0.0:10257"}},
		"a later flag wins": {prepare: edit(kcm, "--leader-elect=true", "--bind-address=10.99.0.1"), want: []string{"listens on 10.99.0.1:10257"}},
		"no port":           {prepare: edit(kcm, "--leader-elect=true", "--secure-port=0"), want: []string{"--secure-port=0 is not a port"}},
		"etcd wildcard":     {prepare: edit(etcdName, "http://127.0.0.1:2381", "http://0.0.0.0:2381"), want: []string{"listens on 0.0.0.0:2381"}},
		"etcd on both":      {prepare: edit(etcdName, ":2381", ":2381,http://10.99.0.1:2381"), want: []string{"listens on 10.99.0.1:2381"}},
		"etcd over TLS":     {prepare: edit(etcdName, "http://", "https://"), want: []string{"has no http:// address"}},
		"external etcd":     {prepare: func(n *fakeNode) { _ = n.disk.remove(manifestPath(byName(etcdName))) }, want: []string{"etcd.yaml", "no such file"}},
		"broken YAML":       {prepare: edit(kcm, "kind: Pod", "kind: [Pod"), want: []string{kcm + ".yaml", "line"}},
		"another pod":       {prepare: edit(kcm, "    name: "+kcm, "    name: x"), want: []string{"not a Pod with a container named " + kcm}},
		"a shared probe":    {prepare: edit(apiServerName, "livenessProbe:", "livenessProbe: &probe"), want: []string{"without anchors"}},
		"no host network":   {prepare: edit(kcm, "hostNetwork: true", "hostNetwork: false"), want: []string{"not on the host's network"}},
		"API server off loopback": {prepare: edit(apiServerName, "--allow-privileged=true", "--bind-address=10.99.0.1"),
			want: []string{"listens on 10.99.0.1:6443"}},
		"API server with args": {prepare: edit(apiServerName, "    image:", "    args: [--v=2]\n    image:"), want: []string{"has args"}},
		"API server with an exec probe": {prepare: edit(apiServerName, "livenessProbe:", "livenessProbe:\n      exec: {}"),
			want: []string{"its livenessProbe is not an httpGet"}},
		"anonymous requests configured by file": {prepare: withAuthentication("/srv/auth/a.yaml", "anonymous: {enabled: true}"),
			want: []string{"/srv/auth/a.yaml configures anonymous requests"}},
		"that file is only at the pod's path": {prepare: withAuthentication("/etc/kubernetes/pki/auth/a.yaml", "jwt: []"),
			want: []string{"is /srv/auth/a.yaml, which cannot be read"}},
		"that file is broken": {prepare: withAuthentication("/srv/auth/a.yaml", "anonymous: ["), want: []string{"cannot be read"}},
		"that file is not mounted": {prepare: edit(apiServerName, "--allow-privileged=true", "--authentication-config=/etc/kubernetes/pki-2/a.yaml"),
			want: []string{"is on no hostPath volume"}},
		"kubespray": {prepare: func(n *fakeNode) { withoutProbeHosts(n); n.edit(kcm, "--bind-address=127.0.0.1", "--bind-address=::0") },
			want: []string{"set --bind-address=127.0.0.1 and set host: 127.0.0.1 in its startupProbe and livenessProbe"}},
		"kubespray, half mended": {prepare: withoutProbeHosts, want: []string{"a failing gate would get " + kcm + " restarted", "set host: 127.0.0.1"}},
		"a TCP probe of the node's address": {prepare: edit(etcdName, "livenessProbe:", "livenessProbe:\n      tcpSocket: {host: 10.99.0.1, port: 2381}"),
			want: []string{"its livenessProbe to the gate"}},
		"kops": {prepare: func(n *fakeNode) {
			for _, c := range allComponents() {
				n.put(manifestsDir+"/"+c.name+".manifest", n.manifest(c.name))
				_ = n.disk.remove(manifestPath(c))
			}
		}, want: []string{"none of kubeadm's manifests", "DaemonSets"}},
		"a backup among the manifests": {prepare: func(n *fakeNode) { n.put(manifestsDir+"/etcd.yaml~", n.manifest(etcdName)) },
			want: []string{"etcd.yaml~ defines the same pod"}},
		"the DaemonSet has the port": {prepare: func(n *fakeNode) { n.foreign = []socket{{netip.MustParseAddr("fd00::1"), "1"}} },
			want: []string{"4 problems", "already listens on [fd00::1]:10259", "[fd00::1]:6480"}},
		"a component is down": {prepare: func(n *fakeNode) { n.down = etcdName }, want: []string{"etcd: not healthy before any change"}},
		"no CA key": {prepare: func(n *fakeNode) { _ = n.disk.remove("/etc/kubernetes/pki/ca.key") },
			want: []string{"1 problem", "ca.key", "--certificates-from"}},
		"a later format": {prepare: put(statePath, `{"format": 2}`), want: []string{"format 2"}},
		"a broken state": {prepare: put(statePath, `{"format": 1}`), want: []string{"patchesDir"}},
		"another run": {prepare: func(n *fakeNode) { n.t.Cleanup(must(n.disk.lock())(n.t)) },
			want: []string{"another install or uninstall is running"}},
		"bad flags": {args: []string{
			"--image=a b", "--components=kube-proxy", "--node-ip=127.0.0.1,10.0.0.1:80", "--node-name=$(X)", "--sidecar-arg=v",
			"--patches-dir=/etc/kubernetes/manifests", "--bootstrap-kubeconfig=a", "--certificates-from=b",
		}, want: []string{"8 problems", `--components="kube-proxy"`, `--node-ip="10.0.0.1:80"`}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			n := newFakeNode(t)
			if tt.prepare != nil {
				tt.prepare(n)
			}
			before := n.files()
			wantText(t, n.fail(append(installArgs(everything), tt.args...)...), tt.want...)
			n.wantFiles(before)
		})
	}
}

func TestPortsComeFromTheManifest(t *testing.T) {
	n := newFakeNode(t)
	n.edit("kube-scheduler", "--bind-address=127.0.0.1", "--bind-address=::1\n    - --secure-port=11259")
	n.edit(etcdName, "http://127.0.0.1:2381", "https://10.99.0.1:2382,http://localhost:2383")
	n.edit(apiServerName, "--secure-port=6443", "--secure-port=443")
	n.run(installArgs(everything)...)
	wantText(t, n.manifest("kube-scheduler"), "--preset=kube-scheduler:11259\n")
	wantText(t, n.manifest(etcdName), "--preset=etcd:2383\n")
	wantText(t, n.manifest(apiServerName), "--preset=kube-apiserver-health:443\n", "port: 443\n")
}
