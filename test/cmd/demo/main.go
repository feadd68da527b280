// Command demo runs a real control plane on loopback with a gate in front of its
// scheduler, and shows curl being refused and admitted. It needs no root and no
// cluster. Run it with `make demo`.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/rbacgate/rbacgate/internal/admin/shell"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

func main() {
	once := flag.Bool("once", false, "Exit after showing the requests, instead of waiting for Ctrl-C.")
	flag.Parse()
	// With SIGPIPE among them, `make demo | head` cleans up too.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	// Stop as well when make is killed outright.
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_PDEATHSIG, uintptr(syscall.SIGTERM), 0)
	err := run(ctx, *once, os.Stdout)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, once bool, out io.Writer) error {
	d := &demo{out: out}
	defer d.stop()
	for _, step := range []func(context.Context) error{d.build, d.startControlPlane, d.startApprover, d.startGate, d.showRequests} {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := step(ctx); err != nil {
			return err
		}
	}
	if once {
		return nil
	}
	return d.stayUp(ctx)
}

func (d *demo) build(context.Context) (err error) {
	d.say("Building rbacgate.")
	d.binary, err = tools.Path("rbacgate")
	return err
}

func (d *demo) stayUp(ctx context.Context) error {
	kubectl, err := tools.Path("kubectl")
	if err != nil {
		return err
	}
	d.say("\nPaste those commands into another terminal, or look around:\n")
	d.say("  %s", shell.Join(kubectl, "--kubeconfig", d.cluster.Kubeconfig, "get", "csr"))
	d.say("  %s", shell.Join("tail", "-f", d.file("gate.log")))
	d.say("\nPress Ctrl-C to stop.")
	select {
	case <-ctx.Done():
		return nil
	case <-d.gate.Done():
		return fmt.Errorf("the gate ended:\n%s", d.gateLog())
	}
}
