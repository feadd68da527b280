package install

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"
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
	inode   string
}

const probeTimeout = 5 * time.Second

type localPorts struct{}

func (localPorts) listeners(port uint16) ([]socket, error) {
	ipv4, err := listenersIn("/proc/net/tcp", port)
	if err != nil {
		return nil, err
	}
	ipv6, err := listenersIn("/proc/net/tcp6", port)
	if errors.Is(err, fs.ErrNotExist) { // IPv6 can be switched off
		err = nil
	}
	return append(ipv4, ipv6...), err
}

// listenersIn reads one of the kernel's tables. The listening sockets come
// first, so it stops before an API server's many connections.
func listenersIn(table string, port uint16) ([]socket, error) {
	file, err := os.Open(table)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	const localColumn, stateColumn, inodeColumn, listening = 1, 3, 9, "0A"
	var sockets []socket
	lines := bufio.NewScanner(file)
	lines.Scan() // the heading
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) <= inodeColumn || fields[stateColumn] != listening {
			break
		}
		if address, ok := strings.CutSuffix(fields[localColumn], fmt.Sprintf(":%04X", port)); ok {
			sockets = append(sockets, socket{kernelAddress(address), fields[inodeColumn]})
		}
	}
	return sockets, lines.Err()
}

// kernelAddress reads an address printed as 32-bit numbers in the machine's byte order.
func kernelAddress(text string) netip.Addr {
	raw, _ := hex.DecodeString(text)
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	address, _ := netip.AddrFromSlice(raw)
	return address.Unmap()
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
