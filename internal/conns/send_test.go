package conns

import (
	"net"
	"os"
	"testing"
	"time"
)

// drainingSocket is a full socket that has a little room from roomAt on. Like
// Linux, it does not wake a waiting writer for so little.
type drainingSocket struct {
	net.Conn
	roomAt, deadline time.Time
}

func (s *drainingSocket) SetWriteDeadline(deadline time.Time) error {
	s.deadline = deadline
	return nil
}

func (s *drainingSocket) Write(p []byte) (int, error) {
	if time.Now().After(s.roomAt) {
		return len(p), nil
	}
	time.Sleep(time.Until(s.deadline))
	return 0, os.ErrDeadlineExceeded
}

func TestSlowReaderIsNoticedWellBeforeTheTimeout(t *testing.T) {
	inTable(t, 8, func(t *testing.T, table *Table) {
		c, started := withSession(table, 1, Authorized), time.Now()
		c.Conn = &drainingSocket{Conn: c.Conn, roomAt: started.Add(time.Second)}
		if _, err := c.Write([]byte("more")); err != nil || time.Since(started) > writeTimeout/2 {
			t.Errorf("error %v after %v", err, time.Since(started))
		}
	})
}
