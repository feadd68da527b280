// Package kube is a small JSON client for the Kubernetes API. It reads and writes
// k8s.io/api's types, calls one API server, and reads no file but a kubeconfig and
// those that it names.
//
// It takes TLS and authentication from client-go but not its typed clients,
// which link every API group, nor its request builder, which queues at five
// requests a second, retries behind the caller's back and can log bodies.
package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

const maxErrorBody = 64 << 10

// ReadyPath is the API server's readiness check. Once it has failed, later requests go
// on a new connection, which a load balancer may give to another server.
const ReadyPath = "/readyz"

// Client calls one API server. A path is the whole request path with its query,
// such as "/api/v1/nodes?limit=500", with names already escaped.
//
// A reply outside 2xx is an *errors.StatusError of k8s.io/apimachinery; a
// failure to get any reply is a *url.Error. Nothing is retried.
type Client struct {
	current atomic.Pointer[connection]
}

// New returns a client that acts as config says. It follows the files that
// config names: the token, the CA, and the client certificate and its key.
// After a change, later requests go on new connections, and those in flight finish.
func New(config *rest.Config) (*Client, error) {
	conn, err := connect(config)
	if err != nil {
		return nil, err
	}
	c := &Client{}
	c.current.Store(conn)
	return c, nil
}

// Close closes the connections that are not in use.
func (c *Client) Close() { c.current.Load().closeIdle() }

// connection returns the one to use, which is new if its files have changed.
// Files that do not load, as when a key is written before its certificate, leave
// the old one in use until they do.
func (c *Client) connection() *connection {
	old := c.current.Load()
	if old.outdated() {
		c.replace(old)
	}
	return c.current.Load()
}

func (c *Client) replace(old *connection) {
	if next, err := connect(old.config); err == nil && c.current.CompareAndSwap(old, next) {
		old.closeIdle()
	}
}

// Get reads the object or list at path into out.
func (c *Client) Get(ctx context.Context, path string, out any) error {
	return c.call(ctx, http.MethodGet, path, nil, out)
}

// Create posts in to the collection at path, and reads the result into out unless that is nil.
func (c *Client) Create(ctx context.Context, path string, in, out any) error {
	return c.call(ctx, http.MethodPost, path, in, out)
}

// MergePatch applies a JSON merge patch, and reads the result into out unless that is nil.
func (c *Client) MergePatch(ctx context.Context, path string, patch, out any) error {
	return c.call(ctx, http.MethodPatch, path, patch, out)
}

// PatchData writes the given keys of a Secret or a ConfigMap and leaves the others,
// if the object still has the resourceVersion that it was read with.
func (c *Client) PatchData(ctx context.Context, path, version string, data any) error {
	return c.MergePatch(ctx, path, map[string]any{"metadata": map[string]string{"resourceVersion": version}, "data": data}, nil)
}

// Delete deletes the object at path.
func (c *Client) Delete(ctx context.Context, path string) error {
	return c.call(ctx, http.MethodDelete, path, nil, nil)
}

func (c *Client) call(ctx context.Context, method, path string, in, out any) error {
	body, err := c.send(ctx, method, path, in)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	var reply []byte
	if out == nil {
		_, err = io.Copy(io.Discard, body)
	} else {
		reply, err = io.ReadAll(body)
	}
	if err != nil {
		return &url.Error{Op: method, URL: path, Err: err}
	}
	if out == nil {
		return nil
	}
	if err := decode(reply, out); err != nil {
		return fmt.Errorf("%s %s: reading the reply: %w", method, path, err)
	}
	return nil
}

func (c *Client) send(ctx context.Context, method, path string, in any) (io.ReadCloser, error) {
	var body []byte
	if in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return nil, err
		}
	}
	conn := c.connection()
	request, err := http.NewRequestWithContext(ctx, method, conn.host+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	} else if in != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := conn.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 == 2 {
		return &shallow{ReadCloser: response.Body}, nil
	}
	if path == ReadyPath {
		defer c.replace(conn)
	}
	defer func() { _ = response.Body.Close() }()
	return nil, statusError(method, response)
}

func statusError(method string, response *http.Response) *apierrors.StatusError {
	failure := &apierrors.StatusError{}
	status := &failure.ErrStatus
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBody)).Decode(status) != nil || int(status.Code) != response.StatusCode {
		*failure = *apierrors.NewGenericServerResponse(response.StatusCode, method, schema.GroupResource{}, "", response.Status, 0, false)
	}
	// As in client-go, only the form in seconds is read; the API server sends no other.
	if seconds, err := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32); err == nil && seconds > 0 {
		status.Details = cmp.Or(status.Details, &metav1.StatusDetails{})
		status.Details.RetryAfterSeconds = cmp.Or(status.Details.RetryAfterSeconds, int32(seconds))
	}
	return failure
}
