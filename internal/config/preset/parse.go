package preset

import (
	"errors"
	"strconv"
	"strings"
)

const (
	// Local is the preset for any plain-HTTP metrics endpoint on loopback.
	Local = "local"
	// GatePath is where a preset's port has the gate's own metrics.
	GatePath = "/metrics/rbacgate"
)

// ErrUnknown is Parse's error for a name that no preset has.
var ErrUnknown = errors.New("unknown preset")

// Parse reads a value of --preset: NAME, NAME:PORT or local:PORT[/path].
// A local preset is named local-PORT.
func Parse(text string) (Preset, error) {
	name, port, hasPort := strings.Cut(text, ":")
	if name == Local {
		return parseLocal(port)
	}
	p, ok := Named(name)
	if !ok {
		return p, ErrUnknown
	}
	var err error
	if hasPort {
		p.Port, err = parsePort(port)
	}
	return p, err
}

// parseLocal gives it no health paths: an unknown program's could do or reveal anything.
func parseLocal(text string) (Preset, error) {
	path := "/metrics"
	if i := strings.IndexByte(text, '/'); i >= 0 {
		text, path = text[:i], text[i:]
	}
	port, err := parsePort(text)
	if err != nil {
		return Preset{}, err
	}
	if strings.ContainsAny(path, "*?#% ") {
		return Preset{}, errors.New("the path must be literal, with no pattern, query, escape or space")
	}
	if path == GatePath {
		return Preset{}, errors.New("the gate has its own metrics at that path")
	}
	return Preset{Name: Local + "-" + strconv.Itoa(port), Port: port, Metrics: []string{path}}, nil
}

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("the port is not from 1 to 65535")
	}
	return int(port), nil
}
