package config

import (
	"crypto/fips140"
	"crypto/tls"
	"slices"
	"strconv"
	"strings"
)

// curves takes and refuses the same lists as Kubernetes' flag of this name.
func (c *compiler) curves(minVersion uint16) (curves []tls.CurveID) {
	const key = "--tls-curve-preferences"
	for _, number := range c.TLSCurves {
		curve, text := tls.CurveID(number), strconv.Itoa(int(number)) //nolint:gosec // the first case refuses what does not fit
		switch {
		case int32(curve) != number || strings.HasPrefix(curve.String(), "CurveID("):
			c.problems.Add(key, text, "not a key exchange that Go has", "use 23, 24 or 25 (P-256, P-384, P-521), 29 (X25519), or 4587, 4588 or 4589 (hybrids with ML-KEM)")
		case slices.Contains(curves, curve):
			c.problems.Add(key, text, "is listed twice", "keep one")
		default:
			curves = append(curves, curve)
		}
	}
	switch classic := []tls.CurveID{tls.CurveP256, tls.CurveP384, tls.CurveP521, tls.X25519}; {
	case len(curves) == 0:
	case fips140.Enabled() && slices.Equal(curves, []tls.CurveID{tls.X25519}):
		c.problems.Add(key, "29", "FIPS 140 mode forbids X25519 alone, so no client could connect", "add 23 (P-256)")
	case minVersion < tls.VersionTLS13 && !slices.ContainsFunc(curves, func(id tls.CurveID) bool { return slices.Contains(classic, id) }):
		c.problems.Warn(key, "", "has only post-quantum key exchanges, so only TLS 1.3 clients can connect")
	}
	return curves
}
