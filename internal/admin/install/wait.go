package install

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"time"
)

// steadyPolls is how often in a row the conditions must hold, so that a
// process that opens its port and then exits does not pass.
const steadyPolls = 4

// condition returns what is still missing, or nil.
type condition func(context.Context) error

// await returns nil once all conditions hold, or else the last thing that was missing.
func (r *run) await(ctx context.Context, timeout time.Duration, conditions ...condition) error {
	deadline := time.Now().Add(timeout)
	for held := 0; ; {
		var missing error
		for _, holds := range conditions {
			if missing = holds(ctx); missing != nil {
				break
			}
		}
		switch held++; {
		case ctx.Err() != nil:
			return errors.New("interrupted")
		case missing != nil && time.Now().After(deadline):
			return fmt.Errorf("after %s, %w", timeout, missing)
		case missing != nil:
			held = 0
		case held == steadyPolls:
			return nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(r.poll):
		}
	}
}

// componentSockets leaves out what else listens on the component's port, such as
// a load balancer on another address, which no restart would end.
func (r *run) componentSockets(listen netip.AddrPort) ([]socket, error) {
	sockets, err := r.ports.listeners(listen.Port())
	return slices.DeleteFunc(sockets, func(s socket) bool {
		return s.address != listen.Addr() && !s.address.IsUnspecified() && !s.address.IsLoopback()
	}), err
}

// socketsAreGone holds once the kubelet has stopped the pod that had the old sockets.
func (r *run) socketsAreGone(c component, port uint16, old []socket) condition {
	return func(context.Context) error {
		current, err := r.ports.listeners(port)
		if slices.ContainsFunc(current, func(s socket) bool { return slices.Contains(old, s) }) {
			return fmt.Errorf("the kubelet has not restarted %s", c.name)
		}
		return err
	}
}

// componentIsHealthy asks the component itself. From an API server that admits
// no anonymous request, a 401 is all there is to have.
func (r *run) componentIsHealthy(c component, listen netip.AddrPort) condition {
	if listen.Addr().IsUnspecified() {
		listen = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), listen.Port())
	}
	good := []int{http.StatusOK}
	if c.isAPIServer() {
		good = append(good, http.StatusUnauthorized)
	}
	return r.answers(c.name, healthURL(c.preset.Scheme(), listen, c.healthPath), good...)
}

// sidecarIsHealthy asks the component through the sidecar, on each address.
func (r *run) sidecarIsHealthy(s step) []condition {
	var conditions []condition
	for _, ip := range s.node.ips {
		address := netip.AddrPortFrom(ip, s.port())
		conditions = append(conditions, r.answers("the sidecar", healthURL("https", address, s.healthPath), http.StatusOK))
	}
	return conditions
}

func (r *run) answers(who, url string, good ...int) condition {
	return func(ctx context.Context) error {
		status, err := r.ports.status(ctx, url)
		if err != nil {
			return fmt.Errorf("%s does not answer at %s: %w", who, url, err)
		}
		if !slices.Contains(good, status) {
			return fmt.Errorf("%s answers %d at %s", who, status, url)
		}
		return nil
	}
}
