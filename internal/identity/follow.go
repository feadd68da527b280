package identity

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rbacgate/rbacgate/internal/kube"
)

const (
	// A watch of a ConfigMap lasts shortestWatch, and up to half as long again. These
	// watches are all that an idle gate asks of the API server, on every node. Pings find
	// a dead connection; the end of a watch is only for a live server that has gone silent.
	shortestWatch = 20 * time.Minute
	// firstReadWait is how long a gate holds off its first callers, so as not to refuse them.
	firstReadWait = 2 * time.Second
)

// configMap is as much of one as the gate reads.
type configMap struct{ Data map[string]string }

func configMapPath(namespace, name string) string {
	return "/api/v1/namespaces/" + namespace + "/configmaps?fieldSelector=metadata.name%3D" + name
}

// A Source is a ConfigMap that says who may call. What it last read holds through an outage.
type Source interface {
	// watch reads it and follows it until timeout, calling read each time that it is current.
	watch(ctx context.Context, api *kube.Client, timeout time.Duration, read func()) error
	// failed is told why a watch has ended early, or could not begin.
	failed(error)
}

// Follow keeps the sources current, on goroutines of running, until ctx ends. It returns
// once each has been read or has failed, and soon in any case.
func (i *Identity) Follow(ctx context.Context, running *sync.WaitGroup, sources ...Source) {
	patience, stop := context.WithTimeout(ctx, firstReadWait)
	defer stop()
	var all []context.Context
	for _, source := range sources {
		tried, markTried := context.WithCancel(patience)
		all = append(all, tried)
		running.Go(func() { i.follow(ctx, source, markTried) })
	}
	for _, tried := range all {
		<-tried.Done()
	}
}

func (i *Identity) follow(ctx context.Context, source Source, markTried func()) {
	backoff := kube.Backoff{First: 200 * time.Millisecond, Max: time.Minute}
	var read, refused bool
	for failures := 0; ; {
		// Each watch opens with the present state, and with the gate's present credential.
		began := time.Now()
		api, _, err := i.ownClient()
		if err == nil {
			err = source.watch(ctx, api, wait.Jitter(shortestWatch, 0.5), func() { read = true; markTried() })
		}
		markTried()
		if time.Since(began) > backoff.Max {
			failures = 0
		}
		if ctx.Err() != nil {
			return
		} else if err == nil {
			continue
		}
		source.failed(err)
		switch forbidden := apierrors.IsForbidden(err); {
		case api == nil: // no call was made, and the gate's certificate may come at any time
			failures = 0
		case !read && !forbidden: // callers are waiting for the first read
			failures = min(failures, 5)
		case !read && !refused: // an API server that has just started refuses for a moment
			refused, failures = true, 0
		}
		if !kube.Sleep(ctx, backoff.Delay(failures)) {
			return
		}
		failures++
	}
}
