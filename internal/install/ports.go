package install

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/prometheus/procfs"
)

// ports is how install sees the pods. The API server is no help: it may be the
// very thing that is restarting.
type ports interface {
	// listeners returns the sockets that listen on a TCP port.
	listeners(port uint16) ([]socket, error)
	// status returns the status of an anonymous GET.
	status(ctx context.Context, url string) (int, error)
}

// socket is a listening socket. A restarted process has one with a new inode,
// which tells the new pod from the old however fast it came back.
type socket struct {
	address netip.Addr
	inode   uint64
}

const (
	tcpListen    = 10 // the state in /proc/net/tcp
	probeTimeout = 5 * time.Second
)

type localPorts struct{}

func (localPorts) listeners(port uint16) ([]socket, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	table, err := proc.NetTCP()
	if err != nil {
		return nil, err
	}
	table6, err := proc.NetTCP6()
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // IPv6 can be switched off
		return nil, err
	}
	var sockets []socket
	for _, line := range append(table, table6...) {
		if line.St == tcpListen && line.LocalPort == uint64(port) {
			address, _ := netip.AddrFromSlice(line.LocalAddr)
			sockets = append(sockets, socket{address.Unmap(), line.Inode})
		}
	}
	return sockets, nil
}

func (localPorts) status(ctx context.Context, url string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	// As in the kubelet's probes: the server is on this host, its certificate
	// may be self-signed, no credential is sent and only the status is read.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // see above
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func healthURL(scheme string, address netip.AddrPort, path string) string {
	return (&url.URL{Scheme: scheme, Host: address.String(), Path: path}).String()
}
