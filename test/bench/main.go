// Command bench measures rbacgate beside nginx and, if PEER_BIN names it,
// kube-rbac-proxy, in one run against a real API server. It prints Markdown.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

type settings struct {
	rounds      int
	round, idle time.Duration
	only, chart string
	gate        string
}

func main() {
	var s settings
	flag.IntVar(&s.rounds, "rounds", 9, "turns that each proxy gets at each workload; the median is reported")
	flag.DurationVar(&s.round, "round", time.Second, "length of one turn")
	flag.DurationVar(&s.idle, "idle", 30*time.Second, "how long to measure an idle gate")
	flag.StringVar(&s.only, "only", "", "run only the workloads whose name ends in this")
	flag.StringVar(&s.chart, "chart", "", "write an SVG chart to this file")
	flag.StringVar(&s.gate, "gate", "", "rbacgate binary to measure (default: built from this checkout)")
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
	lab, err := newLab(s.gate)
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
	if s.only == "" {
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
		if !strings.HasSuffix(w.name, s.only) {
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
	var loads []*load
	for _, r := range rivals {
		proxy, err := l.start(r)
		if err != nil {
			return nil, err
		}
		defer proxy.Kill()
		load := l.newLoad(w, proxy)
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
			turn, err := loads[i].run(ctx, s.round)
			if err != nil {
				return nil, fmt.Errorf("%s: %w\n%s", rivals[i].name, err, loads[i].proxy.Tail(5))
			}
			turns[i] = append(turns[i], turn)
		}
	}

	var results []result
	for i, all := range turns {
		results = append(results, result{
			cpu:       median(all, func(r result) time.Duration { return r.cpu }),
			p50:       median(all, func(r result) time.Duration { return r.p50 }),
			p99:       median(all, func(r result) time.Duration { return r.p99 }),
			perSecond: median(all, func(r result) float64 { return r.perSecond }),
			peakMiB:   loads[i].proxy.memoryMiB("VmHWM"),
		})
	}
	return results, nil
}

func median[S any, V time.Duration | float64](samples []S, value func(S) V) V {
	var values []V
	for _, sample := range samples {
		values = append(values, value(sample))
	}
	slices.Sort(values)
	return values[len(values)/2]
}
