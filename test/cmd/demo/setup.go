package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/rbacgate/rbacgate/test/internal/cluster"
	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

// The components listen on 127.0.0.1, so another loopback address stands for the node's IP.
const (
	nodeName = "demo"
	nodeIP   = "127.0.0.2"
)

type demo struct {
	out            io.Writer
	binary         string
	cluster        *cluster.Cluster
	approver, gate *proc.Process
}

func (d *demo) say(format string, args ...any) { fmt.Fprintf(d.out, format+"\n", args...) }

func (d *demo) file(name string) string { return filepath.Join(d.cluster.Dir, name) }

func (d *demo) stop() {
	for _, p := range []*proc.Process{d.gate, d.approver} {
		if p != nil {
			p.Kill()
		}
	}
	if d.cluster != nil {
		d.cluster.Stop()
		d.say("\nStopped everything, and removed its files.")
	}
}

func (d *demo) startControlPlane(context.Context) error {
	root, err := tools.Root()
	if err != nil {
		return err
	}
	d.say("Starting etcd and Kubernetes %s on loopback: API server, controller manager and scheduler.", tools.KubernetesVersion)
	if d.cluster, err = cluster.Start(cluster.Options{ControllerManager: true, Scheduler: true}); err != nil {
		return err
	}
	d.say("Applying deploy/static-pods.yaml, and letting the service account prometheus read metrics.")
	_, applied := d.cluster.Kubectl("apply", "--filename="+filepath.Join(root, "deploy", "static-pods.yaml"))
	_, bound := d.cluster.Kubectl("create", "clusterrolebinding", "prometheus", "--clusterrole=rbacgate-metrics-reader", "--serviceaccount=default:prometheus")
	if err := errors.Join(applied, bound, d.cluster.AddControlPlaneNode(nodeName, nodeIP)); err != nil {
		return err
	}
	for _, name := range []string{"prometheus", "no-rights"} {
		account, err := d.cluster.ServiceAccount("default", name, cluster.TokenOptions{})
		if err != nil {
			return err
		}
		if err := pki.WriteFile(d.file(name+".token"), []byte(account.Token)); err != nil {
			return err
		}
	}
	return d.cluster.AwaitAllowed(cluster.User("system:serviceaccount:default:prometheus"), "/metrics")
}

// startApprover does what a kubelet would do with the manifest's Deployment.
func (d *demo) startApprover(context.Context) error {
	d.say("Starting the approver, under its own service account.")
	account, err := d.cluster.ServiceAccount("rbacgate-system", "rbacgate-approver", cluster.TokenOptions{})
	if err != nil {
		return err
	}
	kubeconfig := d.file("approver.conf")
	if err := pki.WriteFile(kubeconfig, d.cluster.KubeconfigFor(cluster.Credential{Token: account.Token})); err != nil {
		return err
	}
	d.approver, err = proc.Start(exec.Command(d.binary, "approver", "--kubeconfig="+kubeconfig, "--allowed-cidrs="+nodeIP+"/32"))
	return err
}

func (d *demo) startGate(ctx context.Context) error {
	d.say("Starting the gate at %s, with nothing but a bootstrap token for its node.", d.url(""))
	cmd := exec.Command(d.binary, "bootstrap-kubeconfig", "--kubeconfig="+d.cluster.Kubeconfig, "--node-name="+nodeName)
	bootstrap, err := cmd.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %s", cmd, failed.Stderr)
	}
	if err := errors.Join(err, pki.WriteFile(d.file("bootstrap.conf"), bootstrap)); err != nil {
		return err
	}
	log, err := os.Create(d.file("gate.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd = exec.Command(d.binary, fmt.Sprint("--preset=kube-scheduler:", d.cluster.Ports.Scheduler), "--node-ip="+nodeIP,
		"--node-name="+nodeName, "--bootstrap-kubeconfig="+d.file("bootstrap.conf"),
		"--rotate-certificates", "--rotate-server-certificates", "--cert-dir="+d.file("gate"))
	cmd.Stderr = log
	if d.gate, err = proc.Start(cmd); err != nil {
		return err
	}
	// curl accepts the gate once its serving certificate is issued, which takes the client certificate.
	err = d.gate.Await(func() error {
		_, _, err := curl(ctx, d.curlCommand("", "/healthz"))
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%w\nthe gate's log:\n%s\nthe approver's log:\n%s", err, d.gateLog(), d.approver.Tail(20))
	}
	requests, err := d.cluster.Kubectl("get", "csr", "--sort-by=.spec.signerName",
		"--output=custom-columns=SIGNER:.spec.signerName,REQUESTER:.spec.username,STATE:.status.conditions[*].type")
	d.say("\nIt asked for two certificates, and the controller manager signed them:\n\n%s", indent(requests))
	return err
}

func (d *demo) gateLog() string {
	log, _ := os.ReadFile(d.file("gate.log")) // only for a message about another error
	return string(log)
}
