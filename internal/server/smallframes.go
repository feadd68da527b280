package server

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
)

// smallFrames is a connection to an h2c upstream, which net/http takes for one
// that accepts only frames of the protocol's default size. Every server does.
//
// For each gRPC stream, net/http holds a buffer of the largest frame that the
// server announces, up to 512 KiB, and has no setting for that. A Go server announces
// 1 MiB, so a hundred idle streams would get a small container killed.
type smallFrames struct {
	net.Conn
	incoming io.Reader
}

func (c *smallFrames) Read(p []byte) (int, error) {
	if c.incoming == nil {
		preface, err := readPreface(c.Conn)
		if err != nil {
			return 0, err
		}
		c.incoming = io.MultiReader(bytes.NewReader(preface), c.Conn)
	}
	return c.incoming.Read(p)
}

// readPreface returns a server's first frame, with SETTINGS_MAX_FRAME_SIZE at its
// default (RFC 9113, sections 4.1 and 6.5). Anything else is left for net/http to refuse.
func readPreface(server io.Reader) ([]byte, error) {
	const (
		headerSize, settingSize     = 9, 6
		settingsFrame, maxFrameSize = 0x4, 0x5
		defaultFrameSize            = 16 << 10
	)
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(server, header); err != nil {
		return nil, err
	}
	length, kind := binary.BigEndian.Uint32(header)>>8, header[3]
	if kind != settingsFrame || length > defaultFrameSize || length%settingSize != 0 {
		return header, nil
	}
	settings := make([]byte, length)
	if _, err := io.ReadFull(server, settings); err != nil {
		return nil, err
	}
	for setting := range slices.Chunk(settings, settingSize) {
		if binary.BigEndian.Uint16(setting) == maxFrameSize {
			binary.BigEndian.PutUint32(setting[2:], defaultFrameSize)
		}
	}
	return append(header, settings...), nil
}
