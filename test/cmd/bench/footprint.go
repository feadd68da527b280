package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/rbacgate/rbacgate/test/internal/proc"
)

const scrapes = 20

// footprint is what a proxy costs at the pace of a real Prometheus.
type footprint struct {
	startup                   time.Duration
	residentMiB, anonymousMiB float64
	apiRequests               float64
}

func (l *lab) printFootprints(ctx context.Context, s settings) error {
	fmt.Printf("\n| Proxy | Binary, MB | Resident after %d scrapes, MiB | Of that anonymous, MiB | API requests for them | Start to listening, ms |\n|---|--:|--:|--:|--:|--:|\n", scrapes)
	var resident []float64
	for _, r := range l.rivals {
		binary, err := os.Stat(r.binary)
		if err != nil {
			return err
		}
		var all []footprint
		for range s.rounds {
			f, err := l.footprint(ctx, r)
			if err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
			all = append(all, f)
		}
		resident = append(resident, median(all, func(f footprint) float64 { return f.residentMiB }))
		fmt.Printf("| %s | %.1f | %.1f | %.1f | %.0f | %.0f |\n", r.name, float64(binary.Size())/1e6, resident[len(resident)-1],
			median(all, func(f footprint) float64 { return f.anonymousMiB }),
			median(all, func(f footprint) float64 { return f.apiRequests }),
			milliseconds(median(all, func(f footprint) time.Duration { return f.startup })))
	}
	for i := 1; i < len(resident); i++ {
		fmt.Printf("\nrbacgate's resident memory is %.2f times that of %s.\n", resident[0]/resident[i], l.rivals[i].name)
	}
	return l.printIdle(ctx, s.idle)
}

func (l *lab) footprint(ctx context.Context, r rival) (footprint, error) {
	before, err := l.apiRequests()
	if err != nil {
		return footprint{}, err
	}
	p, err := l.start(r)
	if err != nil {
		return footprint{}, err
	}
	defer p.Kill()
	tokens, err := l.callers(1)
	if err != nil {
		return footprint{}, err
	}
	load := l.newLoad(workload{page: "gzip", connections: 1, scrape: true}, p, tokens, 1)
	defer load.close()
	for range scrapes {
		if err := load.get(ctx, load.workers[0]); err != nil {
			return footprint{}, err
		}
	}
	after, err := l.apiRequests()
	return footprint{p.startup, p.memoryMiB("VmRSS"), p.memoryMiB("RssAnon"), float64(after - before)}, err
}

// apiRequests counts all that the proxies have asked of the API server, by its audit log.
func (l *lab) apiRequests() (total int, err error) {
	byKind, err := l.cluster.Requests(proxyUser)
	for _, count := range byKind {
		total += count
	}
	return total, err
}

// printIdle measures a gate as the control-plane DaemonSet runs it: it watches
// the real scheduler and etcd, and keeps looking for two components that are away.
func (l *lab) printIdle(ctx context.Context, length time.Duration) error {
	ports := l.cluster.Ports
	p, err := launch(net.JoinHostPort(nodeIP, strconv.Itoa(ports.Scheduler)), l.rivals[0].binary,
		"--node-ip="+nodeIP, "--kubeconfig="+l.kubeconfig, "--tls-cert-file="+l.certFile, "--tls-private-key-file="+l.keyFile,
		fmt.Sprint("--preset=kube-scheduler:", ports.Scheduler), fmt.Sprint("--preset=etcd:", ports.EtcdMetrics),
		fmt.Sprint("--preset=kube-controller-manager:", proc.FreePort()), fmt.Sprint("--preset=kube-proxy:", proc.FreePort()))
	if err != nil {
		return err
	}
	defer p.Kill()
	if err := p.Await(func() error {
		conn, err := net.Dial("tcp", net.JoinHostPort(nodeIP, strconv.Itoa(ports.EtcdMetrics)))
		if err != nil {
			return err
		}
		return conn.Close()
	}); err != nil {
		return err
	}
	before, beforeErr := p.cpu()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
	}
	after, afterErr := p.cpu()
	fmt.Printf("\nIdle for %s with four presets, rbacgate used %.2f millicores.\n", length, 1000*(after-before).Seconds()/length.Seconds())
	return errors.Join(beforeErr, afterErr)
}
