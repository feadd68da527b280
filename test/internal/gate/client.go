package gate

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/pki"
	"github.com/rbacgate/rbacgate/test/internal/proc"
)

// ClientOptions say whom a client trusts and what it presents.
type ClientOptions struct {
	// CA is the only one trusted. With none, no server is.
	CA    *pki.CA
	Token string
	// Cert is presented whenever the server asks for one, whichever CAs it names.
	Cert *pki.Cert
	// HTTP2 speaks only HTTP/2 over TLS; otherwise only HTTP/1.1 is spoken.
	HTTP2 bool
	// NewConnections makes one for each request.
	NewConnections bool
}

// Client verifies the server, follows no redirect and leaves bodies encoded.
type Client struct {
	// HTTP is for streams; it does not add the token.
	HTTP *http.Client
	// Transport may be adjusted before the first request.
	Transport *http.Transport
	token     string
	t         testing.TB
}

// Response is a reply with its whole body.
type Response struct {
	Status int
	Proto  string
	Header http.Header
	Body   string
	TLS    *tls.ConnectionState
}

// NewClient returns a client whose connections close with the test.
func NewClient(t testing.TB, options ClientOptions) *Client {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	if options.CA != nil {
		config.RootCAs = options.CA.Pool()
	}
	if options.Cert != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(options.Cert.TLS()), nil }
	}
	var protocols http.Protocols
	protocols.SetHTTP1(!options.HTTP2)
	protocols.SetHTTP2(options.HTTP2)
	transport := &http.Transport{
		TLSClientConfig: config, Protocols: &protocols,
		DisableCompression: true, DisableKeepAlives: options.NewConnections, MaxIdleConnsPerHost: 64,
	}
	t.Cleanup(transport.CloseIdleConnections)
	return &Client{t: t, token: options.Token, Transport: transport, HTTP: &http.Client{
		Transport: transport, Timeout: proc.Timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Send sends request with the client's token. It may be called from any goroutine.
func (c *Client) Send(request *http.Request) (Response, error) {
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.HTTP.Do(request)
	if err != nil {
		return Response{}, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return Response{Status: response.StatusCode, Proto: response.Proto, Header: response.Header, Body: string(body), TLS: response.TLS}, err
}

// Try is Send for a request with no body. headers are names and values in turn.
func (c *Client) Try(method, url string, headers ...string) (Response, error) {
	request, err := http.NewRequest(method, url, http.NoBody)
	if err != nil {
		return Response{}, err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	return c.Send(request)
}

// Check returns an error unless GET url gives status. It suits Eventually.
func (c *Client) Check(url string, status int) error {
	response, err := c.Try(http.MethodGet, url)
	if err == nil && response.Status != status {
		return fmt.Errorf("GET %s: status %d, want %d: %.300s", url, response.Status, status, response.Body)
	}
	return err
}

// Await waits until GET url gives status.
func (c *Client) Await(url string, status int) {
	c.t.Helper()
	Eventually(c.t, func() error { return c.Check(url, status) })
}

// Do is Try, failing the test if there is no whole reply.
func (c *Client) Do(method, url string, headers ...string) Response {
	c.t.Helper()
	response, err := c.Try(method, url, headers...)
	if err != nil {
		c.t.Fatal(err)
	}
	return response
}

// Get is Do with GET.
func (c *Client) Get(url string, headers ...string) Response {
	c.t.Helper()
	return c.Do(http.MethodGet, url, headers...)
}

// Expect is Get, failing the test unless the reply has status.
func (c *Client) Expect(url string, status int, headers ...string) Response {
	c.t.Helper()
	response := c.Get(url, headers...)
	if response.Status != status {
		c.t.Fatalf("GET %s: status %d, want %d: %.300s", url, response.Status, status, response.Body)
	}
	return response
}

// Metrics gets and parses a metrics page.
func (c *Client) Metrics(url string) Metrics {
	c.t.Helper()
	return ParseMetrics(c.t, c.Expect(url, http.StatusOK).Body)
}
