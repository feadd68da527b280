package kube

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	watchTimeout = 5 * time.Minute
	// The server ends a watch on time. This much later, it is taken to hang.
	watchSlack = 15 * time.Second
	// A watch that lasts this long shows that the API server is well.
	steadyAfter = time.Second
)

// Watcher follows one collection, and keeps none of it.
type Watcher[T any] struct {
	Client *Client
	Path   string
	// Load reads the whole collection, and returns its resourceVersion.
	Load    func(context.Context) (string, error)
	Changed func(object *T, deleted bool)
	Failed  func(error)
	// Resumed, if set, is called each time that Up has become true.
	Resumed func()

	up atomic.Bool
}

// Up reports whether the collection is loaded, and changes are being received.
func (w *Watcher[T]) Up() bool { return w.up.Load() }

// Run loads and then watches until ctx ends. After any failure, not only 410
// Gone, it loads again: a version from before a restore of etcd raises no error,
// and would watch in silence.
func (w *Watcher[T]) Run(ctx context.Context) {
	backoff := Backoff{First: 400 * time.Millisecond, Max: 10 * time.Second}
	opened := func() {
		if !w.up.Swap(true) && w.Resumed != nil {
			w.Resumed()
		}
	}
	changed := func(object *T, deleted bool) bool { w.Changed(object, deleted); return true }
	for failures := 0; ; failures++ {
		version, err := w.Load(ctx)
		for err == nil {
			began := time.Now()
			version, err = watch(ctx, w.Client, w.Path, version, watchTimeout, opened, changed)
			if time.Since(began) >= steadyAfter {
				failures = 0
			}
		}
		w.up.Store(false)
		if ctx.Err() != nil {
			return
		}
		w.Failed(err)
		if !Sleep(ctx, backoff.Delay(failures)) {
			return
		}
	}
}

// Watch passes the changes after version to each, until that returns false or the
// server ends the watch, as it does after timeout. It returns the version to go
// on from. With an empty version, the watch opens with the present state.
//
// A watch that the server ends at once is an error, so that callers back off.
func Watch[T any](ctx context.Context, client *Client, path, version string, timeout time.Duration,
	each func(object *T, deleted bool) (more bool),
) (string, error) {
	return watch(ctx, client, path, version, timeout, func() {}, each)
}

func watch[T any](ctx context.Context, client *Client, path, version string, timeout time.Duration,
	opened func(), each func(*T, bool) bool,
) (string, error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, timeout+watchSlack)
	defer cancel()
	body, err := client.send(ctx, http.MethodGet, withQuery(path, url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {version},
		"timeoutSeconds": {strconv.Itoa(max(1, int(timeout/time.Second)))},
	}), nil)
	if err != nil {
		return "", err
	}
	defer func() { _ = body.Close() }()
	opened()
	for decoder := json.NewDecoder(body); ; {
		var event watchEvent
		switch err := decoder.Decode(&event); {
		case errors.Is(err, io.EOF) && time.Since(began) < min(steadyAfter, timeout/2):
			return "", errors.New("the watch ended at once")
		case errors.Is(err, io.EOF):
			return version, nil
		case err != nil:
			return "", err
		}
		var object T
		if version, err = event.read(&object); err != nil {
			return "", err
		}
		if event.Type != "BOOKMARK" && !each(&object, event.Type == "DELETED") {
			return version, nil
		}
	}
}

type watchEvent struct {
	Type   string
	Object json.RawMessage
}

func (e watchEvent) read(object any) (version string, err error) {
	if e.Type == "ERROR" {
		var status metav1.Status
		if err := json.Unmarshal(e.Object, &status); err != nil {
			return "", err
		}
		return "", &apierrors.StatusError{ErrStatus: status}
	}
	var header struct {
		Metadata struct{ ResourceVersion string }
	}
	err = errors.Join(json.Unmarshal(e.Object, &header), decode(e.Object, object))
	return header.Metadata.ResourceVersion, err
}
