package identity

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rbacgate/rbacgate/internal/kube"
)

const (
	callTimeout = 15 * time.Second
	// A request is reported as stuck after firstWatchTimeout, and then after every watchTimeout.
	firstWatchTimeout = 5 * time.Second
	watchTimeout      = 5 * time.Minute
)

type csr = certificatesv1.CertificateSigningRequest

// errDeleted means that a request went away undecided.
var errDeleted = errors.New("the request was deleted")

// pending is a request for one key, which the API server may or may not have yet.
type pending struct {
	key    crypto.Signer
	object *csr
	// announced is set once it was logged, and slow once a watch has ended with no decision.
	announced, slow bool
}

func (p *pending) name() string {
	if p == nil {
		return ""
	}
	return p.object.Name
}

// follow submits or finds the request, waits a while for the decision, and returns its last state.
func (p *pending) follow(ctx context.Context, api *kube.Client, log *slog.Logger) (*csr, error) {
	state, err := submit(ctx, api, p.object)
	if err != nil || decided(state) {
		return state, err
	}
	if !p.announced {
		p.announced = true
		log.Info("certificate requested", "csr", p.name())
	}
	limit := firstWatchTimeout
	if p.slow {
		limit = wait.Jitter(watchTimeout, 1)
	}
	state, err = await(ctx, api, state, limit)
	p.slow = p.slow || err == nil
	return state, err
}

func decided(state *csr) bool { return len(state.Status.Certificate) > 0 || kube.Refusal(state) != nil }

// submit makes sure that the request exists, and returns its state with the
// resource version to watch from. That is empty for a request that was already
// there, whose own may be too old: such a watch opens with the present state.
func submit(ctx context.Context, api *kube.Client, want *csr) (*csr, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	state := &csr{}
	if err := api.Get(ctx, kube.CSRPath(want.Name), state); !apierrors.IsNotFound(err) {
		state.ResourceVersion = ""
		return state, err
	}
	err := api.Create(ctx, kube.CSRsPath, want, state)
	if apierrors.IsAlreadyExists(err) { // an earlier create arrived after all
		return want, nil
	}
	return state, err
}

// await watches one request until it is decided or the timeout passes.
func await(ctx context.Context, api *kube.Client, state *csr, timeout time.Duration) (*csr, error) {
	start, gone := time.Now(), false
	// By name, so that thousands of waiting gates do not get each other's events.
	path := kube.CSRsPath + "?fieldSelector=" + url.QueryEscape("metadata.name="+state.Name)
	_, err := kube.Watch(ctx, api, path, state.ResourceVersion, timeout, func(next *csr, deleted bool) bool {
		state, gone = next, deleted
		return !gone && !decided(state)
	})
	switch {
	case gone:
		err = errDeleted
	case err == nil && !decided(state) && time.Since(start) < timeout/2:
		err = errors.New("the watch ended early") // so that it is backed off
	}
	if err != nil {
		return nil, fmt.Errorf("watching: %w", err)
	}
	return state, nil
}
