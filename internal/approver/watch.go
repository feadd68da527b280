package approver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rbacgate/rbacgate/internal/kube"
)

const (
	pageSize     = 500
	pageTimeout  = time.Minute
	watchTimeout = 5 * time.Minute
	// A watch that lasts this long shows that the API server is well again.
	steadyAfter = time.Second

	firstDelay = 50 * time.Millisecond
	maxDelay   = 10 * time.Second
)

// backoff returns how long to wait after that many failures in a row.
func backoff(failures int) time.Duration {
	delay := min(firstDelay<<min(failures, 16), maxDelay)
	return delay/2 + rand.N(delay/2) //nolint:gosec // jitter
}

// watcher follows one collection, and keeps none of it.
type watcher[T any] struct {
	client *kube.Client
	path   string
	// load reads the whole collection, and returns its resourceVersion.
	load    func(context.Context) (string, error)
	changed func(object *T, deleted bool)
	failed  func(error)

	up atomic.Bool // loaded, and receiving changes
}

// run loads and then watches until ctx ends. After any failure, not only 410
// Gone, it loads again: a version from before a restore of etcd raises no error,
// and would watch in silence.
func (w *watcher[T]) run(ctx context.Context) {
	for failures := 0; ; failures++ {
		version, err := w.load(ctx)
		for err == nil {
			began := time.Now()
			version, err = w.watch(ctx, version)
			if time.Since(began) >= steadyAfter {
				failures = 0
			} else if err == nil {
				err = errors.New("the watch ended at once")
			}
		}
		w.up.Store(false)
		if ctx.Err() != nil {
			return
		}
		w.failed(err)
		select {
		case <-ctx.Done():
			return
		case <-time.After(backoff(failures + 3)): // loading is costly, so start higher
		}
	}
}

// watch delivers changes until the server ends the watch, and returns the version to go on from.
func (w *watcher[T]) watch(ctx context.Context, version string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout+pageTimeout)
	defer cancel()
	body, err := w.client.Stream(ctx, fmt.Sprintf("%s?watch=true&allowWatchBookmarks=true&timeoutSeconds=%.0f&resourceVersion=%s",
		w.path, watchTimeout.Seconds(), url.QueryEscape(version)))
	if err != nil {
		return "", err
	}
	defer func() { _ = body.Close() }()
	w.up.Store(true)
	for decoder := json.NewDecoder(body); ; {
		var event watchEvent
		if err := decoder.Decode(&event); errors.Is(err, io.EOF) {
			return version, nil
		} else if err != nil {
			return "", err
		}
		if version, err = w.deliver(event); err != nil {
			return "", err
		}
	}
}

type watchEvent struct {
	Type   string
	Object json.RawMessage
}

func (w *watcher[T]) deliver(event watchEvent) (version string, err error) {
	if event.Type == "ERROR" {
		var status metav1.Status
		if err := json.Unmarshal(event.Object, &status); err != nil {
			return "", err
		}
		return "", &apierrors.StatusError{ErrStatus: status}
	}
	var header struct {
		Metadata struct{ ResourceVersion string }
	}
	var object T
	if err := errors.Join(json.Unmarshal(event.Object, &header), json.Unmarshal(event.Object, &object)); err != nil {
		return "", err
	}
	if event.Type != "BOOKMARK" {
		w.changed(&object, event.Type == "DELETED")
	}
	return header.Metadata.ResourceVersion, nil
}

// list passes every item of a collection to each, and returns the version of
// the one snapshot that all its pages come from.
func list[T any](ctx context.Context, client *kube.Client, path string, each func(*T)) (string, error) {
	separator := "?"
	if strings.Contains(path, "?") {
		separator = "&"
	}
	var page metav1.ListMeta
	for {
		var err error
		page, err = listPage(ctx, client, fmt.Sprintf("%s%slimit=%d&continue=%s", path, separator, pageSize, url.QueryEscape(page.Continue)), each)
		if err != nil || page.Continue == "" {
			return page.ResourceVersion, err
		}
	}
}

// listPage decodes one item at a time, since a page of large objects can be hundreds of megabytes.
func listPage[T any](ctx context.Context, client *kube.Client, path string, each func(*T)) (page metav1.ListMeta, err error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	body, err := client.Stream(ctx, path)
	if err != nil {
		return page, err
	}
	defer func() { _ = body.Close() }()
	decoder := json.NewDecoder(body)
	err = eachMember(decoder, func() error {
		switch key, err := decoder.Token(); {
		case err != nil:
			return err
		case key == "metadata":
			return decoder.Decode(&page)
		case key == "items":
			return eachMember(decoder, func() error {
				var item T
				err := decoder.Decode(&item)
				if err == nil {
					each(&item)
				}
				return err
			})
		default:
			return decoder.Decode(new(json.RawMessage))
		}
	})
	return page, err
}

// eachMember calls read for each member of the object or array that comes next.
// Input that stops before the closing bracket is an error, not a shorter list.
func eachMember(decoder *json.Decoder, read func() error) error {
	if opening, err := decoder.Token(); err != nil || opening == nil {
		return err
	}
	for decoder.More() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}
