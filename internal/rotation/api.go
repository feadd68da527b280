package rotation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/kube"
)

const callTimeout = 15 * time.Second

// errDeleted means that a request went away undecided.
var errDeleted = errors.New("the request was deleted")

// signingRequest is the part of a CertificateSigningRequest that a gate uses.
type signingRequest struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name            string            `json:"name"`
		Labels          map[string]string `json:"labels"`
		ResourceVersion string            `json:"resourceVersion,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Request           []byte   `json:"request"`
		SignerName        string   `json:"signerName"`
		ExpirationSeconds int64    `json:"expirationSeconds"`
		Usages            []string `json:"usages"`
	} `json:"spec"`
	Status struct {
		Certificate []byte             `json:"certificate"`
		Conditions  kube.CSRConditions `json:"conditions"`
	} `json:"status,omitzero"`
}

func (s *signingRequest) condition(kind string) *kube.CSRCondition {
	return s.Status.Conditions.Find(kind)
}

func (s *signingRequest) decided() bool {
	return len(s.Status.Certificate) > 0 || s.condition("Denied") != nil || s.condition("Failed") != nil
}

// submit makes sure that the request exists, and returns its state with the
// resource version to watch from. That is empty for a request that was already
// there, whose own may be too old: such a watch opens with the present state.
func submit(ctx context.Context, api *kube.Client, want *signingRequest) (*signingRequest, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	state := &signingRequest{}
	if err := api.Get(ctx, kube.CSRsPath+"/"+want.Metadata.Name, state); !apierrors.IsNotFound(err) {
		state.Metadata.ResourceVersion = ""
		return state, err
	}
	err := api.Create(ctx, kube.CSRsPath, want, state)
	if apierrors.IsAlreadyExists(err) { // an earlier create arrived after all
		return want, nil
	}
	return state, err
}

// await watches one request until it is decided or patience runs out, and
// returns its last state.
func await(ctx context.Context, api *kube.Client, state *signingRequest, patience time.Duration) (*signingRequest, error) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, patience+callTimeout)
	defer cancel()
	// By name, so that thousands of waiting gates do not get each other's events.
	query := url.Values{
		"watch":           {"true"},
		"fieldSelector":   {"metadata.name=" + state.Metadata.Name},
		"resourceVersion": {state.Metadata.ResourceVersion},
		"timeoutSeconds":  {strconv.Itoa(int(patience / time.Second))},
	}
	body, err := api.Stream(ctx, kube.CSRsPath+"?"+query.Encode())
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()

	for events := json.NewDecoder(body); !state.decided(); {
		next, err := nextState(events)
		switch {
		case err == nil:
			state = next
		// A watch that ends at once counts as an error, so that it is backed off.
		case errors.Is(err, io.EOF) && time.Since(start) > patience/2:
			return state, nil
		default:
			return nil, fmt.Errorf("watching: %w", err)
		}
	}
	return state, nil
}

func nextState(events *json.Decoder) (*signingRequest, error) {
	var event struct {
		Type   string          `json:"type"`
		Object json.RawMessage `json:"object"`
	}
	if err := events.Decode(&event); err != nil {
		return nil, err
	}
	switch event.Type {
	case "DELETED":
		return nil, errDeleted
	case "ERROR":
		failure := &apierrors.StatusError{}
		if err := json.Unmarshal(event.Object, &failure.ErrStatus); err != nil {
			return nil, err
		}
		return nil, failure
	default:
		state := &signingRequest{}
		return state, json.Unmarshal(event.Object, state)
	}
}
