package main

import (
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rbacgate/rbacgate/test/internal/proc"
)

type rival struct{ name, binary string }

// nginxConfig does only TLS and proxying, in one process, with kept upstream
// connections, no log and no temporary files.
const nginxConfig = `
daemon off; master_process off; pid %[1]s/nginx.pid; error_log stderr;
events { worker_connections 4096; }
http {
  access_log off;
  client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
  keepalive_requests 100000000;
  upstream app { server %[2]s; keepalive 512; keepalive_requests 100000000; }
  server {
    listen %[3]s ssl http2;
    ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate %[4]s; ssl_certificate_key %[5]s;
    location / {
      proxy_pass http://app; proxy_http_version 1.1; proxy_max_temp_file_size 0;
      proxy_set_header Connection ""; proxy_set_header Authorization "";
    }
  }
}`

// proxy is a running rival.
type proxy struct {
	*proc.Process
	address string
	// startup is the time from exec to the first accepted connection.
	startup time.Duration
}

// start runs a rival with its defaults. rbacgate and kube-rbac-proxy get the same flags.
func (l *lab) start(r rival) (*proxy, error) {
	address := proc.Loopback(proc.FreePort())
	if r.name != "nginx" {
		return launch(address, r.binary, "--secure-listen-address="+address, "--upstream="+l.upstream.URL,
			"--kubeconfig="+l.kubeconfig, "--client-ca-file="+l.cluster.CAFile,
			"--tls-cert-file="+l.certFile, "--tls-private-key-file="+l.keyFile)
	}
	file := filepath.Join(l.cluster.Dir, "nginx.conf")
	config := fmt.Sprintf(nginxConfig, l.cluster.Dir, l.upstream.Listener.Addr(), address, l.certFile, l.keyFile)
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return nil, err
	}
	return launch(address, r.binary, "-e", "stderr", "-c", file)
}

func launch(address, binary string, args ...string) (*proxy, error) {
	started := time.Now()
	process, err := proc.Start(exec.Command(binary, args...))
	if err != nil {
		return nil, err
	}
	for time.Since(started) < proc.Patience && !process.Exited() {
		if conn, err := net.Dial("tcp", address); err == nil {
			return &proxy{process, address, time.Since(started)}, conn.Close()
		}
		time.Sleep(time.Millisecond)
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
