package bootstrap

import (
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/rbacgate/rbacgate/internal/problem"
)

func TestBadOptions(t *testing.T) {
	for want, options := range map[string]Options{
		"missing":               {TTL: time.Hour},
		"not a valid node name": {NodeName: "a,system:bootstrappers:other", TTL: time.Hour},
		"room for 242":          {NodeName: strings.Repeat("a", MaxNodeName+1), TTL: time.Hour},
		"always expires":        {NodeName: "a"},
	} {
		var problems problem.List
		options.Validate(&problems)
		if err := problems.Err(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", options, err, want)
		}
	}
}

func TestServerMustBeVerifiable(t *testing.T) {
	for name, config := range map[string]*rest.Config{
		"no CA":      {Host: "https://example.com"},
		"unverified": {Host: "https://example.com", TLSClientConfig: rest.TLSClientConfig{Insecure: true, CAData: []byte("ca")}},
		"http":       {Host: "http://example.com", TLSClientConfig: rest.TLSClientConfig{CAData: []byte("ca")}},
	} {
		if _, err := clusterOf(config); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}
