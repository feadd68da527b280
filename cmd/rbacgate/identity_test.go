package main

import (
	"encoding/base64"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/rbacgate/rbacgate/cmd/rbacgate/flags"
	"github.com/rbacgate/rbacgate/internal/identity"
	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestIdentityFlagsAreChecked(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "") // the tests may be running in a pod
	const (
		fixtureDir = "../../internal/identity/certdir/testdata/format1"
		// Each holds a certificate and its key.
		pairA, pairB        = fixtureDir + "/client.pem", fixtureDir + "/serving.pem"
		anonymousKubeconfig = fixtureDir + "/cluster.kubeconfig"
	)
	const rotating = "--rotate-certificates --rotate-server-certificates --node-name=cp1.example.com --cert-dir=/missing --kubeconfig=" + anonymousKubeconfig + " "
	node := identity.Needs{API: true, NodeIPs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}
	kubeconfig := func(cluster, token string) string {
		return testkit.File(t, `---
{clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", `+cluster+`}}], users: [{name: u, user: {token: `+token+`}}],
contexts: [{name: x, context: {cluster: c, user: u}}], current-context: x}`)
	}
	unverified := kubeconfig("insecure-skip-tls-verify: true", "x")
	asPod := " --kubeconfig=" + kubeconfig("", "header."+base64.RawURLEncoding.EncodeToString([]byte(`{"sub":"system:serviceaccount:shop:app"}`))+".signature")
	for _, test := range []struct {
		args             string
		needs            identity.Needs
		problem, warning string
	}{
		{"", identity.Needs{}, "", ""},
		{"", identity.Needs{API: true, Offline: true}, "", ""},
		{"", identity.Needs{API: true}, "--kubeconfig: not set, and this is not a pod", ""},
		{"--kubeconfig=/missing", identity.Needs{Offline: true}, `--kubeconfig="/missing": open /missing`, ""},
		{"--kubeconfig=" + anonymousKubeconfig, node, "", "anonymously"},
		{"--kubeconfig=" + unverified, node, "", "poses as the API server"},
		{"--cert-dir=/missing", identity.Needs{}, "", "is not used"},
		{"--tls-cert-file=" + pairA + " --tls-private-key-file=" + pairA, identity.Needs{}, "", ""},
		{"--tls-cert-file=" + pairA, identity.Needs{}, "add --tls-private-key-file", ""},
		{"--tls-private-key-file=" + pairA, identity.Needs{}, "add --tls-cert-file", ""},
		{"--tls-cert-file=" + pairA + " --tls-private-key-file=" + pairB, identity.Needs{}, "does not match", ""},
		{"--tls-cert-file=" + pairA + " --tls-private-key-file=/missing", identity.Needs{}, `--tls-private-key-file="/missing"`, ""},
		{"--tls-cert-file=/missing --tls-private-key-file=" + pairA, identity.Needs{}, `--tls-cert-file="/missing"`, ""},
		{"--bootstrap-kubeconfig=/missing --kubeconfig=" + anonymousKubeconfig, node, "add --rotate-certificates", "does not exist"},
		{"--service-name=web", identity.Needs{Offline: true}, "", ""},
		{"--service-name=web", identity.Needs{}, "this is not a pod", ""},
		{"--service-name=web" + asPod, identity.Needs{API: true}, "", ""},
		{"--service-name=web --rotate-server-certificates --serving-signer-name=rbacgate.internal/serving" + asPod, node, "", ""},
		{"--service-name=web --kubeconfig=" + anonymousKubeconfig, node, "needs a pod's token", ""},
		{"--service-name=web.shop.svc" + asPod, node, "give the name alone", ""},
		{"--service-name=db-0.db" + asPod, node, "", ""},
		{"--service-name=$(POD_NAME).db" + asPod, node, "with POD_NAME in env", ""},
		{"--service-name=.db" + asPod, node, "not a Service's name", ""},
		{"--service-name=db." + asPod, node, "not a Service's name", ""},
		{"--service-name=$(NAME)" + asPod, node, "not a Service's name", ""},
		{"--service-name=web --serving-sans=a.example" + asPod, node, "conflicts with --serving-sans", ""},
		{"--service-name=web --tls-cert-file=" + pairA + asPod, node, "conflicts with --tls-cert-file", ""},
		{"--service-name=web --rotate-certificates" + asPod, node, "conflicts with --rotate-certificates", ""},
		{"--service-name=web --rotate-server-certificates=false" + asPod, node, "conflicts with --rotate-server-certificates=false", ""},
		{"--service-name=web --serving-signer-name=kubernetes.io/kubelet-serving" + asPod, node, "conflicts with --serving-signer-name", ""},
		{rotating + "--client-signer-name=rbacgate.internal/serving", node, "only serving certificates", ""},
		{"--internal-ips-only --node-name=cp1" + asPod, node, "", ""},
		{"--internal-ips-only --node-name=cp1" + asPod, identity.Needs{}, "has no address to choose from", ""},
		{"--internal-ips-only --node-name=../secrets" + asPod, node, "needs a Node's name", ""},
		{rotating + "--internal-ips-only --bootstrap-kubeconfig=/missing", node, "conflicts with --bootstrap-kubeconfig", "does not exist"},
		{rotating, node, "", ""},
		{rotating, identity.Needs{}, "add --node-ip or --serving-sans", ""},
		{rotating + "--serving-sans=Metrics.example.com,fd00::5", identity.Needs{}, "", ""},
		{rotating + "--serving-sans=*.example.com", node, `--serving-sans="*.example.com"`, ""},
		{rotating + "--serving-sans=10.0.0.256", node, `--serving-sans="10.0.0.256"`, ""},
		{rotating + "--serving-sans=10.0.0.1:443", node, `--serving-sans="10.0.0.1:443"`, ""},
		{rotating + "--serving-sans=0.0.0.0", node, `--serving-sans="0.0.0.0"`, ""},
		{rotating + "--tls-cert-file=" + pairA, node, "conflicts", ""},
		{rotating + "--node-name=", node, "--node-name: is needed", ""},
		{rotating + "--node-name=$(NODE)", node, "not a Node's name", ""},
		{rotating + "--certificate-lifetime=10m", node, "", ""},
		{rotating + "--certificate-lifetime=9m59s", node, "--certificate-lifetime", ""},
		{rotating + "--certificate-lifetime=600000h", node, "--certificate-lifetime", ""},
		{rotating + "--serving-signer-name=clusterissuers.cert-manager.io/metrics", node, "", ""},
		{rotating + "--serving-signer-name=metrics", node, "not a signer's name", ""},
		{rotating + "--client-signer-name=kubernetes.io/kube-apiserver-client-kubelet", node, "cannot issue", ""},
		{rotating + "--cert-dir=", node, "has no credential with which", "every restart"},
		{rotating + "--bootstrap-kubeconfig=/missing", node, "", "does not exist"},
		{rotating + "--bootstrap-kubeconfig=/missing --kubeconfig=", node, "nothing else says where the API server is", ""},
		{rotating + "--bootstrap-kubeconfig=/missing --kubeconfig= --cert-dir=" + fixtureDir, node, "", "does not exist"},
		{rotating + "--bootstrap-kubeconfig=" + anonymousKubeconfig, node, "it has no credential", ""},
	} {
		var options identityFlags
		var problems problem.List
		set := flags.Of(&cobra.Command{})
		options.declare(set)
		set.Attach()
		_, err := set.Parse(strings.Fields(test.args), 0, new(problem.List))
		testkit.Check(t, err)
		options.check(test.needs, &problems)
		for _, result := range [][2]string{{fmt.Sprint(problems.Errors()), test.problem}, {fmt.Sprint(problems.Warnings()), test.warning}} {
			if got, want := result[0], result[1]; !strings.Contains(got, want) || want == "" && got != "[]" {
				t.Errorf("%s:\ngot  %q\nwant %q", test.args, got, want)
			}
		}
	}
}
