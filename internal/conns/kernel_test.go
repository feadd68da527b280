package conns

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

func TestUnreadRepliesAreCountedForStrangersOnly(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	table := NewTable(64, time.Minute, prometheus.NewRegistry())
	table.maxMemory = kernelShare * 32 << 10 // too little for one full socket
	defer table.CloseAll()

	var conns []*Conn
	for range fewConns + 2 {
		client, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = client.Close() }()
		tcp, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		c := table.add(tcp)
		c.BeginRequest()
		conns = append(conns, c)
	}
	authorized, stranger, reply := conns[0], conns[1], make([]byte, 64<<20)
	authorized.Admit(Authorized)
	go func() { _, _ = authorized.Write(reply) }()
	if _, err := stranger.Write(reply); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the stranger was not closed for its full socket: %v", err)
	}
	time.Sleep(2 * sweepInterval)
	if isClosed(authorized) || isClosed(conns[2]) {
		t.Errorf("closed: the authorized connection %t, an idle stranger %t", isClosed(authorized), isClosed(conns[2]))
	}
}
