package ca

import (
	"context"
	"time"

	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
)

// callTimeout bounds one round of reads and writes.
const callTimeout = 15 * time.Second

func secretsPath(namespace string) string { return "/api/v1/namespaces/" + namespace + "/secrets" }

func configMapPath(namespace string) string {
	return "/api/v1/namespaces/" + namespace + "/configmaps/" + names.CA
}

// only narrows a collection to one name. RBAC allows the signer no wider list or watch.
func only(collection, name string) string {
	return collection + "?fieldSelector=metadata.name%3D" + name
}

// watchSecret calls changed whenever the Secret may have, until ctx ends.
func (c *Config) watchSecret(ctx context.Context, namespace, name string, changed func()) {
	path := only(secretsPath(namespace), name)
	watcher := kube.Watcher[struct{}]{
		Client: c.Client, Path: path, Failed: c.watchFailed("secrets"), Resumed: changed,
		Load:    func(ctx context.Context) (string, error) { return kube.List(ctx, c.Client, path, func(*struct{}) {}) },
		Changed: func(*struct{}, bool) { changed() },
	}
	watcher.Run(ctx)
}

func (c *Config) watchFailed(resource string) func(error) {
	return func(err error) {
		c.Errors.WithLabelValues("watch").Inc()
		c.Log.Warn("cannot watch; will list again", "resource", resource, "error", err)
	}
}
