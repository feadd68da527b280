// Package check scrapes a gate as Prometheus would, one step at a time, and
// explains the first step that fails.
//
// A credential leaves only for a server whose certificate was verified and
// which, asked with none, demanded one as a gate does. The kubeconfig's own
// bearer token never goes anywhere but to the API server: a gate on a worker
// has a good certificate even when that worker is compromised, and could use
// the token itself. A client certificate cannot be replayed, so that is the
// default; a token is sent only when the user names it.
//
// A printed command is made from what the user gave and from objects' names,
// each shell-quoted. It never approves a certificate request or widens the
// approver's settings by what a request asks for, since those may be hostile.
package check

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"
)

// parallel is how many targets are checked at once.
const parallel = 16

// Checker checks gates. Options.Checker makes one.
type Checker struct {
	url        *url.URL       // nil for every gate in the cluster
	cluster    *cluster       // nil without a kubeconfig
	roots      *x509.CertPool // nil for the system's
	rootsName  string
	serverName string
	credential credential
	timeout    time.Duration
	// given holds the flags as the user set them, to suggest the same command with one changed.
	given Options
}

// target is one URL to scrape.
type target struct {
	url        *url.URL // nil while the gate's pod has no address
	serverName string   // what the certificate must name
	gate       *gatePod // nil if no known pod serves the URL
	preset     string
}

func (t target) String() string {
	switch {
	case t.gate == nil:
		return t.url.String()
	case t.url == nil:
		return fmt.Sprintf("%s (pod %s)", t.preset, t.gate)
	default:
		return fmt.Sprintf("%s (%s on %s, pod %s)", t.url, t.preset, t.gate.Spec.NodeName, t.gate)
	}
}

// Run checks every target, writes a report on each, and fails if any did.
func (c *Checker) Run(ctx context.Context, stdout io.Writer) error {
	targets, err := c.targets(ctx)
	if err != nil {
		return err
	}
	reports := make([]report, len(targets))
	var group errgroup.Group
	group.SetLimit(parallel)
	for i, t := range targets {
		group.Go(func() error {
			reports[i] = c.check(ctx, t)
			return nil
		})
	}
	_ = group.Wait()
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}

	failed := 0
	for _, r := range reports {
		if _, err := io.WriteString(stdout, r.String()+"\n"); err != nil {
			return err
		}
		if r.failure != nil {
			failed++
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d targets failed", failed, len(targets))
	}
	_, err = fmt.Fprintf(stdout, "%d of %[1]d targets passed\n", len(targets))
	return err
}

func (c *Checker) check(ctx context.Context, t target) report {
	r := report{title: t.String()}
	if c.serverName != "" {
		t.serverName = c.serverName
	}
	r.failure = c.connect(ctx, t, &r)
	if r.failure == nil {
		r.failure = c.scrape(ctx, t, &r)
	}
	return r
}

func (c *Checker) targets(ctx context.Context) ([]target, error) {
	var found []target
	var err error
	if c.cluster != nil {
		found, err = c.cluster.targets(ctx)
	}
	if c.url != nil {
		// Knowing the pod only sharpens the advice, so a URL is checked without it too.
		given := target{url: c.url, serverName: c.url.Hostname()}
		for _, t := range found {
			if t.url != nil && t.url.Host == c.url.Host {
				given.gate, given.preset = t.gate, t.preset
			}
		}
		return []target{given}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("looking for gates: %w; give a URL to check one without listing pods", err)
	}
	if len(found) == 0 {
		return nil, errors.New("found no gate in a DaemonSet or a static pod; give the URL of any other, " +
			"or install them with: kubectl apply -f deploy/daemonset.yaml")
	}
	return found, nil
}
