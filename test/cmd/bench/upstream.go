package main

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"strconv"
)

// page is a reply that is ready in memory, so that the upstream costs little.
type page struct {
	body []byte
	// chunk, if set, is the size of the writes of a reply with no Content-Length.
	chunk   int
	gzipped bool
}

// pages serves /metrics?NAME.
type pages map[string]page

func newPages(scheduler []byte) pages {
	large := bytes.Repeat(scheduler, 100_000_000/len(scheduler)+1)
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	_, _ = zip.Write(scheduler) // to memory, which cannot fail
	_ = zip.Close()
	return pages{
		"1KiB": {body: large[:1<<10]}, "8KiB": {body: large[:8<<10]}, "1MiB": {body: large[:1<<20]},
		"10MB": {body: large[:10_000_000]}, "100MB": {body: large[:100_000_000]},
		"scheduler": {body: scheduler},
		// client_golang sends its page like this, through a 4 KiB buffer.
		"chunked": {body: scheduler, chunk: 4 << 10},
		"gzip":    {body: zipped.Bytes(), chunk: 4 << 10, gzipped: true},
	}
}

func (p pages) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	page := p[r.URL.RawQuery]
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	if page.gzipped {
		w.Header().Set("Content-Encoding", "gzip")
	}
	size := page.chunk
	if size == 0 {
		size = len(page.body)
		w.Header().Set("Content-Length", strconv.Itoa(size))
	}
	for rest := page.body; len(rest) > 0; rest = rest[min(size, len(rest)):] {
		if _, err := w.Write(rest[:min(size, len(rest))]); err != nil {
			return
		}
	}
}
