package main

import "time"

// scrapeInterval stands for Prometheus's 30 s.
const scrapeInterval = 100 * time.Millisecond

// workload is a kind of traffic. Every worker has a connection of its own.
type workload struct {
	name string
	// page is a key of the lab's pages.
	page                 string
	connections, callers int
	// scrape is HTTP/2 with gzip, as Prometheus asks.
	scrape      bool
	certificate bool
	reconnect   bool
	// shipped scrapes this checkout as its monitors do: a preset, with the listed certificate. The others get a token.
	shipped bool
	// lifetime, if set, paces the workers at scrapeInterval, and is how many
	// scrapes a cached answer lasts for rbacgate and for kube-rbac-proxy.
	//
	// kube-rbac-proxy has no flag for its lifetimes, and they are longer than a
	// run. So neither proxy's entries expire by the clock. The scrapers go on to
	// another account, which costs the same two reviews as an expired one.
	lifetime [2]int
}

func (w workload) paced() bool { return w.lifetime[0] > 0 }

func comparisons() []workload {
	return []workload{
		{name: "1 KiB", page: "1KiB", connections: 32, callers: 1},
		{name: "scheduler page", page: "scheduler", connections: 32, callers: 1},
		{name: "scheduler page, chunked", page: "chunked", connections: 32, callers: 1},
		{name: "scheduler page, HTTP/2, gzip", page: "gzip", connections: 32, callers: 1, scrape: true},
		{name: "1 MiB", page: "1MiB", connections: 32, callers: 1},
		{name: "1 KiB, client certificate", page: "1KiB", connections: 32, callers: 1, certificate: true},
		{name: "1 KiB, new connection", page: "1KiB", connections: 32, callers: 1, reconnect: true},
		{name: "scraping, as each is shipped", page: "gzip", connections: 4, scrape: true, shipped: true, lifetime: [2]int{2, 6}},
		// rbacgate's answers last a minute. kube-rbac-proxy's 2 and 5 minutes make 0.35
		// reviews a scrape, and two in every six scrapes are a little fewer.
		{name: "scraping, with a token", page: "gzip", connections: 4, scrape: true, lifetime: [2]int{2, 6}},
		{name: "busy application", page: "8KiB", connections: 256, callers: 8},
	}
}

// scalings are for rbacgate alone, each ten times an earlier one in one respect.
func scalings() []workload {
	return []workload{
		{name: "32 connections, 32 callers, 1 KiB", page: "1KiB", connections: 32, callers: 32},
		{name: "320 connections, 32 callers, 1 KiB", page: "1KiB", connections: 320, callers: 32},
		{name: "32 connections, 320 callers, 1 KiB", page: "1KiB", connections: 32, callers: 320},
		{name: "32 connections, 1 caller, 10 MB", page: "10MB", connections: 32, callers: 1},
		{name: "32 connections, 1 caller, 100 MB", page: "100MB", connections: 32, callers: 1},
	}
}
