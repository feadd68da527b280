package install

import (
	"net"
	"net/netip"
	"slices"
	"testing"
)

func TestListenersReportsTheAddress(t *testing.T) {
	t.Parallel()
	for _, host := range []string{"127.0.0.2", "::1"} {
		listener := must(net.Listen("tcp", net.JoinHostPort(host, "0")))(t)
		address := netip.MustParseAddrPort(listener.Addr().String())
		sockets := must(localPorts{}.listeners(address.Port()))(t)
		must(0, listener.Close())(t)
		if !slices.ContainsFunc(sockets, func(s socket) bool { return s.address == address.Addr() }) {
			t.Errorf("%s is not among %v", address, sockets)
		}
	}
}
