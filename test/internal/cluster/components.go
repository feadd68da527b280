package cluster

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"time"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/test/internal/proc"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

func (c *Cluster) startEtcd() (err error) {
	client, peer := "http://"+proc.Loopback(c.Ports.etcd), "http://"+proc.Loopback(c.Ports.etcdPeer)
	metrics := "http://" + proc.Loopback(c.Ports.EtcdMetrics)
	c.etcd, err = start("etcd",
		"--data-dir="+c.file("etcd"), "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls="+client, "--advertise-client-urls="+client,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer,
		"--listen-metrics-urls="+metrics,
		"--heartbeat-interval=50", "--election-timeout=250",
	)
	if err != nil {
		return err
	}
	return c.await(c.etcd, metrics, "/readyz")
}

// StartAPIServer starts the API server, and waits until it is ready.
func (c *Cluster) StartAPIServer() (err error) {
	c.apiServer, err = c.startAPIServer(c.Ports.APIServer)
	return err
}

// startAPIServer also returns one that did not become ready, for Stop to end.
func (c *Cluster) startAPIServer(port int) (*proc.Process, error) {
	p, err := start("kube-apiserver", append([]string{
		"--etcd-servers=http://" + proc.Loopback(c.Ports.etcd),
		"--bind-address=127.0.0.1", "--secure-port=" + strconv.Itoa(port),
		// A loopback address may not be published as an endpoint.
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file=" + c.file("apiserver.crt"), "--tls-private-key-file=" + c.file("apiserver.key"),
		"--client-ca-file=" + c.CAFile,
		"--requestheader-client-ca-file=" + c.file("front-proxy-ca.crt"), "--requestheader-username-headers=X-Remote-User",
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--allow-privileged",
		"--enable-bootstrap-token-auth",
		"--service-account-issuer=" + Audience,
		"--service-account-key-file=" + c.file("sa.key"), "--service-account-signing-key-file=" + c.file("sa.key"),
		"--audit-policy-file=" + c.file("audit-policy.yaml"), "--audit-log-path=" + c.file("audit.log"),
	}, c.options.APIServerArgs...)...)
	if err != nil {
		return nil, err
	}
	return p, c.await(p, "https://"+proc.Loopback(port), "/readyz", "/api/v1/namespaces/default",
		"/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")
}

// StartControllerManager starts the controller manager, and waits until it serves its metrics.
func (c *Cluster) StartControllerManager() (err error) {
	args := append(componentArgs(c.Kubeconfig, c.Ports.ControllerManager),
		"--controllers=csrsigning,csrapproving,serviceaccount,root-ca-cert-publisher,clusterrole-aggregation",
		"--root-ca-file="+c.CAFile, "--cluster-signing-cert-file="+c.CAFile, "--cluster-signing-key-file="+c.CAKeyFile,
		"--service-account-private-key-file="+c.file("sa.key"), "--flex-volume-plugin-dir="+c.file("volume-plugins"),
	)
	if c.options.SigningDuration != 0 {
		args = append(args, "--cluster-signing-duration="+c.options.SigningDuration.String())
	}
	if c.controllerManager, err = start("kube-controller-manager", append(args, c.options.ControllerManagerArgs...)...); err != nil {
		return err
	}
	return c.await(c.controllerManager, "https://"+proc.Loopback(c.Ports.ControllerManager), "/healthz", "/metrics")
}

// StartScheduler starts the scheduler, and waits until it is ready.
func (c *Cluster) StartScheduler() (err error) {
	if c.scheduler, err = start("kube-scheduler", componentArgs(c.file("scheduler.conf"), c.Ports.Scheduler)...); err != nil {
		return err
	}
	return c.await(c.scheduler, "https://"+proc.Loopback(c.Ports.Scheduler), "/healthz", "/metrics")
}

func componentArgs(kubeconfig string, port int) []string {
	return []string{
		"--kubeconfig=" + kubeconfig, "--authentication-kubeconfig=" + kubeconfig, "--authorization-kubeconfig=" + kubeconfig,
		"--bind-address=127.0.0.1", "--secure-port=" + strconv.Itoa(port), "--leader-elect=false",
	}
}

func start(name string, args ...string) (*proc.Process, error) {
	path, err := tools.Path(name)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	// Most of a short-lived control plane's CPU time would go to collecting garbage.
	cmd.Env = []string{"GOGC=400"}
	return proc.Start(cmd)
}

// await waits until an administrator gets 200 for each path.
func (c *Cluster) await(p *proc.Process, host string, paths ...string) error {
	config := c.RESTConfig(Credential{Cert: c.admin})
	if host != c.URL {
		// The scheduler's and the controller manager's certificates are self-signed and in memory.
		config.Host, config.CAData, config.Insecure = host, nil, true
	}
	client, err := kube.New(config)
	if err != nil {
		return err
	}
	return p.Await(func() error {
		// A component asks for a client certificate only once it has read the CA.
		defer client.Close()
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		for _, path := range paths {
			if err := client.Get(ctx, path, nil); err != nil {
				return fmt.Errorf("GET %s%s: %w", host, path, err)
			}
		}
		return nil
	})
}
