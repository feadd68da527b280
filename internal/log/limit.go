package log

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

const (
	recordsPerSecond = 2
	recordBurst      = 30
	// maxText bounds what one caller can put into one field.
	maxText = 512
)

// Limit lets one kind of record into the log at a bounded rate.
type Limit struct {
	log        *slog.Logger
	limiter    *rate.Limiter
	dropped    prometheus.Counter
	suppressed atomic.Int64
}

// NewLimit returns a Limit that counts what it leaves out in dropped.
func NewLimit(log *slog.Logger, dropped prometheus.Counter) *Limit {
	return &Limit{log: log, limiter: rate.NewLimiter(recordsPerSecond, recordBurst), dropped: dropped}
}

// Log writes a record if its turn has come, with the number left out before it.
// Only then does it call attrs.
func (l *Limit) Log(level slog.Level, message string, attrs func() []slog.Attr) {
	ctx := context.Background()
	if !l.log.Enabled(ctx, level) {
		return
	}
	if !l.limiter.Allow() {
		l.suppressed.Add(1)
		l.dropped.Inc()
		return
	}
	record := attrs()
	if n := l.suppressed.Swap(0); n > 0 {
		record = append(record, slog.Int64("suppressed", n))
	}
	l.log.LogAttrs(ctx, level, message, record...) //nolint:sloglint // every caller passes a constant
}

// Text is an attribute whose value a caller chose, cut to a bounded length.
func Text(key, value string) slog.Attr {
	if len(value) > maxText {
		value = strings.ToValidUTF8(value[:maxText], "") + "..."
	}
	return slog.String(key, value)
}
