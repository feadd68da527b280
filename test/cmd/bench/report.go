package main

import (
	"bytes"
	"fmt"
	"time"
)

const resultColumns = "Requests/s | p50, ms | p99, ms | Peak resident, MiB |"

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }
func microseconds(d time.Duration) float64 { return d.Seconds() * 1e6 }

func (r result) columns() string {
	return fmt.Sprintf("%.0f | %.1f | %.1f | %.1f |", r.perSecond, milliseconds(r.p50), milliseconds(r.p99), r.peakMiB)
}

func printComparisons(l *lab, rows []row) {
	if len(rows) == 0 {
		return
	}
	fmt.Printf("The scheduler page is %d KB, and %d KB with gzip.\n\n", len(l.pages["scheduler"].body)/1000, len(l.pages["gzip"].body)/1000)
	fmt.Println("| Workload | Proxy | CPU per request, µs | " + resultColumns + "\n|---|---|--:|--:|--:|--:|--:|")
	for _, row := range rows {
		name := row.name
		for i, r := range row.results {
			fmt.Printf("| %s | %s | %.0f | %s\n", name, l.rivals[i].name, microseconds(r.cpu), r.columns())
			name = ""
		}
	}
	for i := 1; i < len(l.rivals); i++ {
		printRatios(rows, i, l.rivals[i].name)
	}
}

func printRatios(rows []row, other int, name string) {
	fmt.Println("\n| rbacgate ÷ " + name + " | CPU per request | Requests/s | Peak resident |\n|---|--:|--:|--:|")
	for _, row := range rows {
		ours, theirs := row.results[0], row.results[other]
		throughput := fmt.Sprintf("%.2f", ours.perSecond/theirs.perSecond)
		if row.paced() {
			throughput = "paced"
		}
		fmt.Printf("| %s | %.2f | %s | %.2f |\n", row.name, ours.cpu.Seconds()/theirs.cpu.Seconds(), throughput, ours.peakMiB/theirs.peakMiB)
	}
	for _, row := range rows {
		if row.paced() {
			fmt.Printf("\nIn %q the API server counted %.2f reviews a scrape from rbacgate, and %.2f from %s.\n",
				row.name, row.results[0].reviews, row.results[other].reviews, name)
		}
	}
}

func printScalings(rows []row) {
	if len(rows) == 0 {
		return
	}
	fmt.Println("\n| rbacgate with | CPU per request, µs | " + resultColumns + "\n|---|--:|--:|--:|--:|--:|")
	for _, row := range rows {
		fmt.Printf("| %s | %.0f | %s\n", row.name, microseconds(row.results[0].cpu), row.results[0].columns())
	}
}

// chart draws CPU per request as bars, each workload scaled to its dearest rival.
func chart(rivals []rival, rows []row) []byte {
	const left, longest, bar, gap, top = 210, 380, 16, 14, 44
	colours := []string{"#1f6feb", "#8c959f", "#9ec5fe"}
	var svg bytes.Buffer
	group := len(rivals)*bar + gap
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="780" height="%d" font-family="sans-serif" font-size="12">`+"\n", top+len(rows)*group)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	svg.WriteString(`<text x="12" y="24" font-size="15" font-weight="bold">CPU per request (shorter is better; each workload has its own scale)</text>` + "\n")
	for i, row := range rows {
		var dearest time.Duration
		for _, r := range row.results {
			dearest = max(dearest, r.cpu)
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left-10, top+i*group+len(rivals)*bar/2+3, row.name)
		for j, r := range row.results {
			y, width := top+i*group+j*bar, int(longest*r.cpu/dearest)
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/><text x="%d" y="%d">%.0f µs %s</text>`+"\n",
				left, y, width, bar-2, colours[j], left+width+6, y+bar-5, microseconds(r.cpu), rivals[j].name)
		}
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
