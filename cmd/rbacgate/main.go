// Command rbacgate is a TLS-terminating RBAC sidecar proxy for Kubernetes, with the
// issuer of its certificates and its administrator's tools.
//
// This package has the commands, a file for each, and their flags; the gate's own are in
// flags/gate.go and identity.go. It hands the other packages plain structs.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/rbacgate/rbacgate/internal/admin/validate"
	"github.com/rbacgate/rbacgate/internal/problem"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx, arguments(), os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, program()+":", err)
		os.Exit(exitCode(err))
	}
}

func exitCode(err error) int {
	if _, ok := errors.AsType[*problem.Error](err); ok {
		return 2
	}
	if errors.Is(err, validate.ErrUnknown) {
		return 3
	}
	return 1
}
