package main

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
}

func comparisons() []workload {
	return []workload{
		{name: "1 KiB", page: "1KiB", connections: 32, callers: 1},
		{name: "scheduler page", page: "scheduler", connections: 32, callers: 1},
		{name: "scheduler page, chunked", page: "chunked", connections: 32, callers: 1},
		{name: "scheduler page, HTTP/2, gzip", page: "gzip", connections: 32, callers: 1, scrape: true},
		{name: "1 MiB", page: "1MiB", connections: 32, callers: 1},
		{name: "1 KiB, client certificate", page: "1KiB", connections: 32, callers: 1, certificate: true},
		{name: "1 KiB, new connection", page: "1KiB", connections: 32, callers: 1, reconnect: true},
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
