package guard

import (
	"crypto/tls"
	"net/http"
)

// InProcess is the transport of probes to a handler. It keeps no body.
type InProcess struct{ http.Handler }

// RoundTrip calls the handler.
func (h InProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	served := r.Clone(r.Context())
	if r.URL.Scheme == "https" { // to which the handler has redirected
		served.TLS = &tls.ConnectionState{}
	}
	served.URL.Scheme, served.URL.Host, served.Host, served.Body = "", "", r.URL.Host, http.NoBody
	served.RequestURI, served.Proto, served.ProtoMajor, served.ProtoMinor = served.URL.RequestURI(), "HTTP/1.1", 1, 1
	w := &reply{ResponseWriter: headersOnly{}}
	done := make(chan *Refusal, 1)
	go func() {
		defer close(done)
		defer func() {
			if value := recover(); value != nil {
				done <- panicked(value)
			}
		}()
		h.ServeHTTP(w, served)
	}()
	select {
	case <-r.Context().Done(): // which the handler may ignore
		return nil, r.Context().Err()
	case refused := <-done:
		if refused != nil {
			return nil, refused
		}
	}
	_ = w.begin(http.StatusOK)
	return &http.Response{StatusCode: w.status, Header: w.Header(), Body: http.NoBody, Request: r}, nil
}

type headersOnly http.Header

func (h headersOnly) Header() http.Header       { return http.Header(h) }
func (headersOnly) WriteHeader(int)             {}
func (headersOnly) Write(p []byte) (int, error) { return len(p), nil }
