// Package kubeconf finds and reads kubeconfigs, and touches only those files. It is apart
// from kube so that the library links none of client-go's command line.
package kubeconf

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// FindConfig finds a credential as kubectl does, for the commands that people
// and controllers run: the file at path if given, else $KUBECONFIG, else
// ~/.kube/config, else the pod's service account.
func FindConfig(path string) (*rest.Config, error) { return FindContext(path, "") }

// ErrNoContext means that the kubeconfig lacks the context that was asked for.
var ErrNoContext = errors.New("the kubeconfig has no such context")

// FindContext is FindConfig with another context than the current one, unless name is empty.
func FindContext(path, name string) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	rules.MigrationRules = nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: name})
	if raw, err := loader.RawConfig(); err == nil && name != "" && raw.Contexts[name] == nil {
		return nil, ErrNoContext
	}
	config, err := loader.ClientConfig()
	if err == nil {
		return config, nil
	}
	// client-go gives the cause only as text, for each file that failed.
	failures := strings.Split(err.Error(), `error loading config file "`)
	if len(failures) == 1 {
		return nil, err
	}
	file, cause, _ := strings.Cut(failures[1], `": `)
	if !strings.HasPrefix(cause, "open ") && !strings.HasPrefix(cause, "read ") {
		cause = WithoutSecrets(errors.New(cause)).Error()
	}
	return nil, fmt.Errorf("%s: %s", file, cause)
}

// WithoutSecrets keeps only those errors of parsing a kubeconfig that are known not
// to quote it. The one for a duplicate name goes on to print every user, token and all.
func WithoutSecrets(err error) error {
	message, _, _ := strings.Cut(err.Error(), " in list: ")
	for _, start := range []string{"yaml: line ", "yaml: found ", "json: cannot unmarshal ", "illegal base64 ", "no kind ", "duplicate name "} {
		if _, rest, ok := strings.Cut(message, start); ok {
			return fmt.Errorf("not a valid kubeconfig: %s%s", start, rest)
		}
	}
	return errors.New("not a valid kubeconfig")
}
