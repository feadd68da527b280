package kube_test

import (
	"context"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

// An exchange is a request that must come next, by a part of its query, and its reply.
type exchange struct {
	query, reply string
	hold         time.Duration
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// follow runs a Watcher against a script until that is used up, and expects the
// Nodes that it then knows, with their versions. It uses synctest's clock, on
// which a watch lasts just as long as it is held.
func follow(t *testing.T, want map[string]string, script ...exchange) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		step := -1
		client, err := kube.New(&rest.Config{Host: "http://fake.invalid", Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			if step++; step < len(script) && !strings.Contains(r.URL.RawQuery, script[step].query) {
				t.Errorf("request %d has the query %q, want %q in it", step, r.URL.RawQuery, script[step].query)
			}
			if step >= len(script)-1 {
				cancel()
				return nil, ctx.Err()
			}
			time.Sleep(script[step].hold)
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(script[step].reply))}, nil
		})})
		testkit.Check(t, err)
		var known map[string]string
		watcher := kube.Watcher[corev1.Node]{
			Client: client, Path: kube.NodesPath, Failed: func(error) {},
			Load: func(ctx context.Context) (string, error) {
				listed := map[string]string{}
				version, err := kube.List(ctx, client, kube.NodesPath, func(n *corev1.Node) { listed[n.Name] = n.ResourceVersion })
				if err == nil {
					known = listed
				}
				return version, err
			},
			Changed: func(n *corev1.Node, deleted bool) {
				if known[n.Name] = n.ResourceVersion; deleted {
					delete(known, n.Name)
				}
			},
		}
		watcher.Run(ctx)
		if !maps.Equal(known, want) {
			t.Errorf("got %v, want %v", known, want)
		}
	})
}

func nodeJSON(name, version string) string {
	return `{"metadata":{"name":"` + name + `","resourceVersion":"` + version + `"}}`
}

func TestWatchPagesAndResumesFromABookmark(t *testing.T) {
	t.Parallel()
	follow(t, map[string]string{"a": "6", "b": "2"},
		exchange{query: "continue=&limit=500", reply: `{"kind":"NodeList","metadata":{"continue":"a+b"},"items":[` + nodeJSON("a", "1") + `]}`},
		exchange{query: "continue=a%2Bb&", reply: `{"items":[` + nodeJSON("b", "2") + `],"metadata":{"resourceVersion":"5"}}`},
		exchange{query: "resourceVersion=5&", hold: time.Second, reply: `{"type":"MODIFIED","object":` + nodeJSON("a", "6") + `}
			{"type":"ADDED","object":` + nodeJSON("c", "7") + `}
			{"type":"DELETED","object":` + nodeJSON("c", "8") + `}
			{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"20"}}}`},
		exchange{query: "resourceVersion=20&"},
	)
}

func TestWatchListsAgainAfterAFailure(t *testing.T) {
	t.Parallel()
	for name, reply := range map[string]string{
		"410 Gone":     `{"type":"ERROR","object":{"kind":"Status","status":"Failure","code":410,"reason":"Expired"}}`,
		"cut off":      `{"type":"ADDED","obj`,
		"ends at once": ``,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			follow(t, nil,
				exchange{query: "continue=&", reply: `{"metadata":{"resourceVersion":"5"},"items":[` + nodeJSON("a", "1") + `]}`},
				exchange{query: "resourceVersion=5&", reply: reply},
				exchange{query: "continue=&", reply: `{"metadata":{"resourceVersion":"9"},"items":null}`},
				exchange{query: "resourceVersion=9&"},
			)
		})
	}
}

func TestPartOfAListIsAnError(t *testing.T) {
	t.Parallel()
	follow(t, nil,
		exchange{query: "continue=&", reply: `{"metadata":{"resourceVersion":"5"},"items":[` + nodeJSON("a", "1")},
		exchange{query: "continue=&"},
	)
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	backoff := kube.Backoff{First: time.Second, Max: 10 * time.Second}
	for failures, limit := range map[int]time.Duration{0: time.Second, 2: 4 * time.Second, 4: backoff.Max, 1 << 30: backoff.Max} {
		if got := backoff.Delay(failures); got < limit/2 || got > limit {
			t.Errorf("after %d failures: %s", failures, got)
		}
	}
}
