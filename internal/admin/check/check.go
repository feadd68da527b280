// Package check scrapes a gate as Prometheus would, one step at a time, and
// explains the first step that fails. It reads the files that its options name, and
// connects to gates. In the cluster it only reads, and asks for a token and for reviews.
//
// A credential leaves only for a server whose certificate was verified and
// which, asked with none, demanded one as a gate does. The kubeconfig's own
// bearer token never goes anywhere but to the API server: a gate on a worker
// has a good certificate even when that worker is compromised, and could use
// the token itself. A client certificate cannot be replayed, so that is the
// default: the monitors', or else the kubeconfig's. A token is sent only when the user names it.
//
// Anyone with a namespace can make a sidecar that is found here. So one is called only at
// its pod's own address, must have a name in its pod's namespace, and is shown no
// credential but the monitors' certificate, which its scraper shows it anyway.
//
// A printed command is made from what the user gave and from objects' names,
// each shell-quoted. It never approves a certificate request or widens the
// approver's or the signer's settings by what a request asks for, since those may be hostile.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// maxFullReports is the most targets that each get all five steps printed. With more,
// only the first of each kind does, and the others get a line.
const maxFullReports = 20

// Checker checks gates.
type Checker struct {
	// given is kept as the user set it, to suggest the same command with one flag changed.
	given      Options
	url        *url.URL   // nil for every gate in the cluster
	cluster    *cluster   // nil without a kubeconfig
	authority  authority  // for every gate but those of the signer, and for all with --ca-file
	credential credential // the user's token, or the kubeconfig's certificate
	monitors   monitors
}

// outcome is all that a run found.
type outcome struct {
	reports   []report
	unchecked int // targets that an interrupt left without a report
	findings  []finding
	values    map[string]any // for the chart, from --preflight
	// problems are why the run fails, if it does.
	problems []string
}

// Run checks every target, or with --preflight the cluster, and fails if anything did. Text
// is written as it comes, and JSON at the end. Progress goes to terminal, unless that is nil.
func (c *Checker) Run(ctx context.Context, stdout, terminal io.Writer) error {
	if c.given.ServiceAccount != "" {
		var err error
		if c.credential, err = c.cluster.tokenFor(ctx, c.credential.account); err != nil {
			return err
		}
	}
	text := &console{out: stdout, terminal: terminal}
	if c.given.Output == OutputJSON {
		text.out = io.Discard
	}
	var o outcome
	var err error
	if !c.given.Preflight {
		o, err = c.checkGates(ctx, text)
	} else if o, err = c.preflight(ctx); err == nil {
		text.say(o.preflightText())
	}
	if err != nil {
		o.problems = []string{err.Error()}
	}
	if c.given.Output == OutputJSON {
		text.err = o.writeJSON(stdout)
	}
	if len(o.problems) > 0 {
		return errors.New(printable(strings.Join(o.problems, ", and ")))
	}
	return text.err
}

func (c *Checker) checkGates(ctx context.Context, text *console) (o outcome, err error) {
	text.show("looking for gates")
	defer text.show("")
	var left gaps
	targets, err := c.targets(ctx, &left)
	if err != nil {
		return o, err
	}
	c.monitors = c.findMonitors(ctx)
	o.reports, o.unchecked = c.reportAll(ctx, targets, &left, text)
	total := len(o.reports) + o.unchecked + left.count
	failed := 0
	for _, r := range o.reports {
		if r.failure != nil {
			failed++
		}
	}
	switch {
	case ctx.Err() != nil:
		o.problems = []string{fmt.Sprintf("interrupted after %d of %d targets, of which %d failed", len(o.reports), total, failed)}
		return o, nil
	case failed > 0:
		o.problems = []string{fmt.Sprintf("%d of %d targets failed", failed, total)}
	case len(o.reports) == 0:
		o.problems = []string{"no gate could be checked"}
	default:
		text.say(fmt.Sprintf("%d of %d targets passed\n%s\n", len(o.reports), total, c.untested(o.reports)))
	}
	o.findings = slices.Concat(c.checkControllers(ctx, o.reports), c.unreadMonitors(o.reports), c.uncheckedSidecars(left), c.checkScrapersCA(ctx, o.reports))
	for _, f := range o.findings {
		if text.say(f.String() + "\n"); f.status == statusFail {
			o.problems = append(o.problems, f.title+" is down")
		}
	}
	return o, nil
}

// reportAll writes a report on each target as it ends and, of many, a count of each kind.
// A sidecar that is out of reach gets no report, and is added to left.
func (c *Checker) reportAll(ctx context.Context, targets []target, left *gaps, text *console) (reports []report, interrupted int) {
	kinds, many, ended := map[string]int{}, len(targets) > maxFullReports, 0
	progress := func() {
		text.show(fmt.Sprintf("%d of %d checked, %d failed", ended, len(targets), len(reports)-kinds["ok"]))
	}
	progress()
	for r := range c.checkAll(ctx, targets) {
		if ended++; r.outOfReach {
			left.add(r.target.gate, r.failure.cause)
			progress()
			continue
		}
		reports = append(reports, r)
		switch kinds[r.kind()]++; {
		case !many:
			text.say(r.String() + "\n")
		case kinds[r.kind()] == 1:
			text.say("\n" + r.String() + "\n")
		default:
			text.say(r.brief())
		}
		progress()
	}
	text.show("")
	if many {
		text.say("\n")
		for _, kind := range slices.Sorted(maps.Keys(kinds)) {
			text.say(paragraph([]string{fmt.Sprintf("%5d  %s", kinds[kind], kind)}))
		}
		text.say("\n")
	}
	return reports, len(targets) - ended
}

// untested says what a pass does not show, and how to test that too.
func (c *Checker) untested(reports []report) string {
	if slices.ContainsFunc(reports, func(r report) bool { return r.target.credential.ofMonitors }) {
		return paragraph([]string{"Not tested: the network from your scraper, and that it has loaded the Secret " + c.monitors.secret() + "."})
	}
	if c.monitors.exist() && c.given.namesToken() {
		again := c.given
		again.ServiceAccount, again.TokenFile = "", ""
		return c.untestedFiles() + paragraph([]string{"Not tested: the monitors' certificate. For that, run: " + again.commandLine()})
	}
	return c.untestedFiles()
}

func (c *Checker) untestedFiles() string {
	if c.given.CAFile != "" && c.given.TokenFile != "" {
		return "Not tested: the network from your scraper, unless this ran there.\n"
	}
	again := c.given
	again.ServiceAccount, again.CAFile, again.TokenFile = "", cmp.Or(again.CAFile, "CA_FILE"), cmp.Or(again.TokenFile, "TOKEN_FILE")
	return paragraph([]string{"Not tested: your scraper's own CA file, token and network. With copies of its files, run: " + again.commandLine()})
}

// checkAll sends the reports in the order that they end, but none that ctx cut short.
func (c *Checker) checkAll(ctx context.Context, targets []target) <-chan report {
	reports := make(chan report)
	go func() {
		defer close(reports)
		var group errgroup.Group
		group.SetLimit(c.given.Concurrency)
		for _, t := range targets {
			if ctx.Err() != nil {
				break
			}
			group.Go(func() error {
				if r := c.check(ctx, t); ctx.Err() == nil {
					reports <- r
				}
				return nil
			})
		}
		_ = group.Wait()
	}()
	return reports
}

func (c *Checker) check(ctx context.Context, t target) report {
	if t.authority = c.authority; !t.isSidecar() {
		t.serverName = cmp.Or(c.given.ServerName, t.serverName)
	}
	if t.gate == nil {
		t.service = serviceNamed(t.serverName)
	}
	r := report{target: t}
	switch r.failure = c.connect(ctx, &r); {
	case r.failure != nil:
	case t.isSidecar() && (!t.gate.follows || !c.usesMonitors()):
		r.skipped = "not tested: this takes a token, which a sidecar gets only if you give its URL"
	default:
		r.target.credential = c.credentialFor(ctx, r.target)
		r.failure = c.scrape(ctx, r.target, &r)
	}
	if t.isSidecar() && r.failure != nil {
		r.failure.cause = clip(r.failure.cause) // it may quote a certificate of any size
	}
	return r
}
