package main

import (
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// rival is a proxy to measure. The first is this checkout's, to which the others are compared.
type rival struct{ name, binary string }

const peerName = "kube-rbac-proxy"

// lifetime is for how many of w's scrapes r keeps a review.
func (r rival) lifetime(w workload) int {
	if r.name == peerName {
		return max(1, w.lifetime[1])
	}
	return max(1, w.lifetime[0])
}

// proxy is a running rival.
type proxy struct {
	*proc.Process
	address string
	// startup is the time from exec to the first accepted connection.
	startup time.Duration
}

// start runs a rival with its defaults. All get the same flags.
func (l *lab) start(r rival, flags ...string) (*proxy, error) {
	address := proc.Loopback(proc.FreePort())
	return launch(address, r.binary, append(flags, "--secure-listen-address="+address, "--upstream="+l.upstream.URL,
		"--kubeconfig="+l.kubeconfig, "--client-ca-file="+l.cluster.CAFile,
		"--tls-cert-file="+l.certFile, "--tls-private-key-file="+l.keyFile)...)
}

// startPreset runs rbacgate as its DaemonSets do, with the upstream in etcd's place.
func (l *lab) startPreset(r rival, flags ...string) (*proxy, error) {
	_, port, _ := net.SplitHostPort(l.upstream.Listener.Addr().String())
	return launch(net.JoinHostPort(nodeIP, port), r.binary, append(flags, "--node-ip="+nodeIP, "--preset=etcd:"+port, "--signer-namespace="+namespace,
		"--kubeconfig="+l.kubeconfig, "--client-ca-file="+l.cluster.CAFile, "--tls-cert-file="+l.certFile, "--tls-private-key-file="+l.keyFile)...)
}

func launch(address, binary string, args ...string) (*proxy, error) {
	started := time.Now()
	cmd := exec.Command(binary, args...)
	cmd.Env = []string{} // no GOMAXPROCS or GOGC of the developer's
	process, err := proc.Start(cmd)
	if err != nil {
		return nil, err
	}
	for time.Since(started) < proc.Timeout && !process.Exited() {
		if conn, err := net.Dial("tcp", address); err == nil {
			return &proxy{process, address, time.Since(started)}, conn.Close()
		}
		time.Sleep(time.Millisecond) // proc.Poll is too coarse to time a start
	}
	process.Kill()
	return nil, fmt.Errorf("%s did not listen:\n%s", binary, process.Tail(10))
}

// cpu returns the user and system time of all the process's threads.
func (p *proxy) cpu() (time.Duration, error) {
	var now unix.Timespec
	clock := int32(^p.PID()<<3 | 2) // what clock_getcpuclockid(3) computes
	err := unix.ClockGettime(clock, &now)
	return time.Duration(now.Nano()), err
}

// memoryMiB returns a field of /proc/PID/status, or NaN.
func (p *proxy) memoryMiB(field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	_, rest, _ := strings.Cut(string(status), field+":")
	number, _, _ := strings.Cut(rest, "kB")
	kiB, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil {
		return math.NaN()
	}
	return kiB / 1024
}
