package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

type result struct {
	// cpu is the proxy's, for one request.
	cpu, p50, p99      time.Duration
	perSecond, peakMiB float64
	requests           int
	// reviews is the API requests for one request, in a paced workload.
	reviews float64
}

// load sends one workload to one proxy, each worker as fast as it is answered unless it is paced.
type load struct {
	workload
	proxy   *proxy
	workers []*worker
	tokens  []string
	// uses is how many requests in a row a worker sends with one token.
	uses int
	size int64
}

type worker struct {
	*http.Transport
	number, sent int
}

func (l *lab) newLoad(w workload, p *proxy, tokens []string, uses int) *load {
	ld := &load{workload: w, proxy: p, tokens: tokens, uses: uses, size: int64(len(l.pages[w.page].body))}
	for number := range w.connections {
		config := &tls.Config{RootCAs: l.cluster.CA.Pool(), MinVersion: tls.VersionTLS13}
		if w.certificate {
			config.Certificates = []tls.Certificate{l.scraper.TLS()}
		}
		ld.workers = append(ld.workers, &worker{number: number, Transport: &http.Transport{
			TLSClientConfig: config, ForceAttemptHTTP2: w.scrape, DisableKeepAlives: w.reconnect, DisableCompression: true,
		}})
	}
	return ld
}

func (ld *load) close() {
	for _, worker := range ld.workers {
		worker.CloseIdleConnections()
	}
}

// warm opens every connection and shows every token, one at a time.
func (ld *load) warm(ctx context.Context) error {
	for i := range max(ld.connections, ld.callers) {
		if err := ld.get(ctx, ld.workers[i%ld.connections]); err != nil {
			return err
		}
	}
	return nil
}

// get fails unless the whole page arrives over the intended protocol.
func (ld *load) get(ctx context.Context, worker *worker) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+ld.proxy.address+"/metrics?"+ld.page, nil)
	if err != nil {
		return err
	}
	if !ld.certificate {
		next := worker.sent/ld.uses*ld.connections + worker.number
		request.Header.Set("Authorization", "Bearer "+ld.tokens[next%len(ld.tokens)])
	}
	worker.sent++
	// Without this header kube-rbac-proxy would ask for gzip and unpack it.
	request.Header.Set("Accept-Encoding", "identity")
	if ld.scrape {
		request.Header.Set("Accept-Encoding", "gzip")
	}
	response, err := worker.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	size, err := io.Copy(io.Discard, response.Body)
	if err != nil || response.StatusCode != http.StatusOK || size != ld.size || ld.scrape != (response.ProtoMajor == 2) {
		return errors.Join(err, fmt.Errorf("got %s %s with %d of %d bytes", response.Proto, response.Status, size, ld.size))
	}
	return nil
}

func (ld *load) run(ctx context.Context, length time.Duration) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, length+2*time.Minute)
	defer cancel()
	cpuBefore, err := ld.proxy.cpu()
	if err != nil {
		return result{}, err
	}
	started := time.Now()
	latencies := make([][]time.Duration, len(ld.workers))
	group, ctx := errgroup.WithContext(ctx)
	for i, worker := range ld.workers {
		group.Go(func() error {
			for n := 0; n == 0 || time.Since(started) < length; n++ {
				if ld.paced() { // spread over the interval, as Prometheus spreads its targets
					time.Sleep(time.Until(started.Add(scrapeInterval * time.Duration((n+1)*ld.connections-i) / time.Duration(ld.connections))))
				}
				at := time.Now()
				if err := ld.get(ctx, worker); err != nil {
					return err
				}
				latencies[i] = append(latencies[i], time.Since(at))
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return result{}, err
	}
	took := time.Since(started)
	cpuAfter, err := ld.proxy.cpu()
	all := slices.Concat(latencies...)
	slices.Sort(all)
	return result{
		cpu: (cpuAfter - cpuBefore) / time.Duration(len(all)),
		p50: all[len(all)/2], p99: all[len(all)*99/100],
		perSecond: float64(len(all)) / took.Seconds(), requests: len(all),
	}, err
}
