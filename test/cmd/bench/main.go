// Command bench measures rbacgate and, if PEER_BIN names it, kube-rbac-proxy,
// in one run against a real API server. It prints Markdown.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

const atRest = "at rest"

type settings struct {
	rounds              int
	round, idle         time.Duration
	only                *regexp.Regexp
	chart, gate, before string
}

func main() {
	s := settings{only: regexp.MustCompile("")}
	flag.IntVar(&s.rounds, "rounds", 7, "turns that each proxy gets at each workload; the median is reported")
	flag.DurationVar(&s.round, "round", 700*time.Millisecond, "length of one turn")
	flag.DurationVar(&s.idle, "idle", 15*time.Second, "how long to measure an idle gate")
	flag.Func("only", "run only the workloads whose name this `regexp` matches; \""+atRest+"\" is the last table", func(text string) (err error) {
		s.only, err = regexp.Compile(text)
		return err
	})
	flag.StringVar(&s.chart, "chart", "", "write an SVG chart to this file")
	flag.StringVar(&s.gate, "gate", "", "rbacgate binary to measure (default: this checkout, without its profile)")
	flag.StringVar(&s.before, "before", "", "an earlier rbacgate binary to measure in the same run; build it the same way")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings) error {
	chosen := func(w workload) bool { return s.only.MatchString(w.name) }
	if s.rounds < 1 || !slices.ContainsFunc(slices.Concat(comparisons(), scalings(), []workload{{name: atRest}}), chosen) {
		return errors.New("nothing to measure: -rounds must be at least 1, and -only must match a name in workloads.go")
	}
	lab, err := newLab(s.gate, s.before)
	if err != nil {
		return err
	}
	defer lab.close()

	compared, err := lab.measureAll(ctx, s, comparisons(), lab.rivals)
	if err != nil {
		return err
	}
	printComparisons(lab, compared)
	scaled, err := lab.measureAll(ctx, s, scalings(), lab.rivals[:1])
	if err != nil {
		return err
	}
	printScalings(scaled)
	if s.only.MatchString(atRest) {
		if err := lab.printFootprints(ctx, s); err != nil {
			return err
		}
	}
	if s.chart == "" {
		return nil
	}
	return os.WriteFile(s.chart, chart(lab.rivals, compared), 0o644)
}

// row is one workload's results, in the order of the rivals.
type row struct {
	workload
	results []result
}

func (l *lab) measureAll(ctx context.Context, s settings, workloads []workload, rivals []rival) ([]row, error) {
	var rows []row
	for _, w := range workloads {
		if !s.only.MatchString(w.name) {
			continue
		}
		fmt.Fprintln(os.Stderr, "measuring", w.name)
		results, err := l.measure(ctx, s, w, rivals)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", w.name, err)
		}
		rows = append(rows, row{w, results})
	}
	return rows, nil
}

// measure starts each rival afresh and lets them take turns, so that whatever
// else the machine does falls on all of them alike.
func (l *lab) measure(ctx context.Context, s settings, w workload, rivals []rival) ([]result, error) {
	var flags []string
	callers := w.callers
	if w.paced() {
		// Time is compressed, so kube-rbac-proxy's 5 reviews a second would hold it back.
		flags = []string{"--kube-api-qps=1000", "--kube-api-burst=1000"}
		// Enough that no account comes up twice.
		callers = w.connections * (s.rounds*int(s.round/scrapeInterval+2)/min(w.lifetime[0], w.lifetime[1]) + 1)
	}
	tokens, err := l.callers(callers)
	if err != nil {
		return nil, err
	}
	var loads []*load
	for i, r := range rivals {
		w, start := w, l.start
		if w.shipped && i == 0 {
			w.certificate, start = true, l.startPreset
		}
		proxy, err := start(r, flags...)
		if err != nil {
			return nil, err
		}
		defer proxy.Kill()
		load := l.newLoad(w, proxy, tokens, r.lifetime(w))
		defer load.close()
		if err := load.warm(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w\n%s", r.name, err, proxy.Tail(5))
		}
		loads = append(loads, load)
	}

	turns := make([][]result, len(loads))
	for round := range s.rounds {
		for n := range loads {
			i := (round + n) % len(loads)
			turn, err := l.turn(ctx, loads[i], s.round)
			if err != nil {
				return nil, fmt.Errorf("%s: %w\n%s", rivals[i].name, err, loads[i].proxy.Tail(5))
			}
			turns[i] = append(turns[i], turn)
		}
	}

	var results []result
	for i, all := range turns {
		results = append(results, summarize(all, loads[i]))
	}
	return results, nil
}

func (l *lab) turn(ctx context.Context, ld *load, length time.Duration) (result, error) {
	if !ld.paced() {
		return ld.run(ctx, length)
	}
	before, beforeErr := l.apiRequests()
	r, err := ld.run(ctx, length)
	after, afterErr := l.apiRequests()
	r.reviews = float64(after-before) / float64(r.requests)
	return r, errors.Join(beforeErr, err, afterErr)
}

func summarize(turns []result, ld *load) result {
	sum := result{
		cpu:       median(turns, func(r result) time.Duration { return r.cpu }),
		p50:       median(turns, func(r result) time.Duration { return r.p50 }),
		p99:       median(turns, func(r result) time.Duration { return r.p99 }),
		perSecond: median(turns, func(r result) float64 { return r.perSecond }),
		peakMiB:   ld.proxy.memoryMiB("VmHWM"),
	}
	if ld.paced() { // the turns have unequal shares of the reviews, so take the mean
		sum.cpu = 0
		for _, turn := range turns {
			sum.cpu += turn.cpu / time.Duration(len(turns))
			sum.reviews += turn.reviews / float64(len(turns))
		}
	}
	return sum
}

func median[S any, V time.Duration | float64](samples []S, value func(S) V) V {
	var values []V
	for _, sample := range samples {
		values = append(values, value(sample))
	}
	slices.Sort(values)
	return values[len(values)/2]
}
