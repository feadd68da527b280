package route

import (
	"crypto/tls"
	"time"
)

// Table is everything that the proxy is told.
type Table struct {
	Listeners []*Listener
	Settings
}

// Settings apply to every listener.
type Settings struct {
	TLSMinVersion   uint16
	TLSCipherSuites []uint16
	// TLSCurves are the key exchanges to accept; nil is all that Go has.
	TLSCurves []tls.CurveID
	// AskForCertificates makes the handshake ask callers for a client certificate.
	AskForCertificates bool

	HTTP2 HTTP2Settings

	MaxConnections int
	MaxHeaderBytes int
	// WriteTimeout is how long a caller may take none of its reply. Once a request is
	// allowed on its connection that is AllowedWriteTimeout, for which zero is no limit.
	WriteTimeout, AllowedWriteTimeout time.Duration
	ShutdownTimeout                   time.Duration

	IdentityHeaders IdentityHeaders
	// PassHeaders reach the upstream although it might trust them. They are in canonical form.
	PassHeaders []string
}

// HTTP2Settings configure HTTP/2 towards callers.
type HTTP2Settings struct {
	Disable                            bool
	MaxStreams, MaxFrame, StreamBuffer int
}

// IdentityHeaders name the headers that tell the upstream who is calling. A
// caller's own are removed even if sending them is not Enabled.
type IdentityHeaders struct {
	Enabled                 bool
	User, Groups, Separator string
}
