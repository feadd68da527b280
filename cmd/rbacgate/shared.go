package main

import (
	"errors"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rbacgate/rbacgate/cmd/rbacgate/flags"
	"github.com/rbacgate/rbacgate/internal/kube/kubeconf"
	"github.com/rbacgate/rbacgate/internal/log"
	"github.com/rbacgate/rbacgate/internal/problem"
)

// logFlags adds those of a command that keeps running.
func logFlags(set *flags.Set) *log.Options {
	var o log.Options
	group := set.Group("Logging")
	group.StringVar(&o.Format, "log-format", "text", "Format of the log on standard error: text or json.")
	group.Int32VarP(&o.Verbosity, "v", "v", 0, "Verbosity. From 4, routine events and allowed requests are logged too.")
	return &o
}

// kubeconfigFlag adds --kubeconfig and --context as kubectl has them, and returns what loads them after parsing.
func kubeconfigFlag(set *flags.Set) func(*problem.List) *rest.Config {
	group := set.Group("API server")
	path := group.String("kubeconfig", "", "Kubeconfig to act with. Default: $KUBECONFIG, then ~/.kube/config, then the pod's service account.")
	name := group.String("context", "", "Context in that kubeconfig. Default: its current one.")
	return func(problems *problem.List) *rest.Config {
		config, err := kubeconf.FindContext(*path, *name)
		switch {
		case errors.Is(err, kubeconf.ErrNoContext):
			problems.Add("--context", *name, err.Error(), "give one that kubectl config get-contexts lists")
		case clientcmd.IsEmptyConfig(err):
			problems.Add("--kubeconfig", *path, "no cluster is configured", "name a kubeconfig here or in $KUBECONFIG")
		case err != nil:
			problems.Add("--kubeconfig", *path, err.Error(), "give the path of a kubeconfig that kubectl accepts")
		}
		return config
	}
}
