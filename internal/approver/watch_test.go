package approver

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
)

// An exchange is a request that must come next, by a part of its query, and its reply.
type exchange struct {
	query, reply string
	hold         time.Duration
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// follow runs the watch on Nodes against a script, until the script is used up.
// It uses synctest's clock, on which a watch lasts just as long as it is held.
func follow(t *testing.T, script ...exchange) (a *approver) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		step := -1
		server := roundTripper(func(r *http.Request) (*http.Response, error) {
			if step++; step < len(script) && !strings.HasSuffix(r.URL.RawQuery, script[step].query) {
				t.Errorf("request %d has the query %q, want it to end in %q", step, r.URL.RawQuery, script[step].query)
			}
			if step >= len(script)-1 {
				cancel()
				return nil, ctx.Err()
			}
			time.Sleep(script[step].hold)
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(script[step].reply))}, nil
		})
		config := &rest.Config{Host: "http://fake.invalid", WrapTransport: func(http.RoundTripper) http.RoundTripper { return server }}
		a = must(newApprover(config, must(parseSettings()), slog.New(slog.DiscardHandler)))
		a.nodeWatch.run(ctx)
	})
	return a
}

func expectNodes(t *testing.T, a *approver, claimants map[string]string) {
	t.Helper()
	for address, want := range claimants {
		if got := a.nodes.Load().otherClaimant(address, ""); got != want {
			t.Errorf("%s is listed by %q, want %q", address, got, want)
		}
	}
}

func nodeJSON(name, version, ip string) string {
	return `{"metadata":{"name":"` + name + `","uid":"u","resourceVersion":"` + version +
		`"},"status":{"addresses":[{"type":"InternalIP","address":"` + ip + `"}]}}`
}

func TestWatchPagesAndResumesFromABookmark(t *testing.T) {
	t.Parallel()
	a := follow(t,
		exchange{query: "limit=500&continue=", reply: `{"kind":"NodeList","metadata":{"continue":"a+b"},"items":[` + nodeJSON("a", "1", "10.0.0.1") + `]}`},
		exchange{query: "continue=a%2Bb", reply: `{"items":[` + nodeJSON("b", "2", "10.0.0.2") + `],"metadata":{"resourceVersion":"5"}}`},
		exchange{query: "resourceVersion=5", hold: steadyAfter, reply: `{"type":"MODIFIED","object":` + nodeJSON("a", "6", "10.0.0.3") + `}
			{"type":"ADDED","object":` + nodeJSON("c", "7", "10.0.0.4") + `}
			{"type":"DELETED","object":` + nodeJSON("c", "8", "10.0.0.4") + `}
			{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"20"}}}`},
		exchange{query: "resourceVersion=20"},
	)
	expectNodes(t, a, map[string]string{"10.0.0.1": "", "10.0.0.2": "b", "10.0.0.3": "a", "10.0.0.4": ""})
	if a.nodes.Load().has("") {
		t.Error("the bookmark was taken for a Node")
	}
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
			a := follow(t,
				exchange{query: "continue=", reply: `{"metadata":{"resourceVersion":"5"},"items":[` + nodeJSON("a", "1", "10.0.0.1") + `]}`},
				exchange{query: "resourceVersion=5", reply: reply},
				exchange{query: "continue=", reply: `{"metadata":{"resourceVersion":"9"},"items":null}`},
				exchange{query: "resourceVersion=9"},
			)
			expectNodes(t, a, map[string]string{"10.0.0.1": ""})
		})
	}
}

func TestPartOfAListIsNeverUsed(t *testing.T) {
	t.Parallel()
	a := follow(t,
		exchange{query: "continue=", reply: `{"metadata":{"resourceVersion":"5"},"items":[` + nodeJSON("a", "1", "10.0.0.1")},
		exchange{query: "continue="},
	)
	expectNodes(t, a, map[string]string{"10.0.0.1": ""})
}
