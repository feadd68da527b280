// Package log sets up the structured log, and keeps floods out of it. It writes only
// to the writer that it is given, and sends klog's lines there too.
package log

import (
	"io"
	"log/slog"

	"k8s.io/klog/v2"

	"github.com/rbacgate/rbacgate/internal/problem"
)

// debugVerbosity is where -v starts to log every request.
const debugVerbosity = 4

// Options say what the log looks like.
type Options struct {
	// Format is "json", or else the log is text.
	Format    string
	Verbosity int32
}

// Validate reports bad values.
func (o *Options) Validate(problems *problem.List) {
	if o.Format != "text" && o.Format != "json" {
		problems.Add("--log-format", o.Format, "unknown format", "use text or json")
	}
}

// New returns a logger that writes to w. Both formats quote their values, so a
// caller's text cannot start a line.
//
// The Kubernetes libraries log through it too, always at verbosity 0: higher
// up they print request bodies, and a TokenReview's body is a token.
func (o *Options) New(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: slog.LevelInfo}
	if o.Verbosity >= debugVerbosity {
		options.Level = slog.LevelDebug
	}
	handler := func(options *slog.HandlerOptions) slog.Handler {
		if o.Format == "json" {
			return slog.NewJSONHandler(w, options)
		}
		return slog.NewTextHandler(w, options)
	}
	klog.SetSlogLogger(slog.New(handler(nil)))
	return slog.New(handler(options))
}
