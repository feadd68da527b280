// Command rbacgate is a TLS-terminating RBAC sidecar proxy for Kubernetes.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/rbacgate/rbacgate/internal/admin/validate"
	"github.com/rbacgate/rbacgate/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	err := run(ctx, cli.Args(), os.Stdout, os.Stderr)
	if err == nil || errors.Is(err, cli.ErrHelp) {
		return
	}
	fmt.Fprintln(os.Stderr, cli.Program()+":", err)
	if _, ok := errors.AsType[*cli.UsageError](err); ok {
		os.Exit(2)
	}
	if errors.Is(err, validate.ErrUnknown) {
		os.Exit(3)
	}
	os.Exit(1)
}
