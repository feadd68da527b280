// Package logging sets up the structured log, and keeps floods out of it.
package logging

import (
	"io"
	"log/slog"

	"k8s.io/klog/v2"

	"github.com/rbacgate/rbacgate/internal/cli"
)

// debugVerbosity is where -v starts to log every request.
const debugVerbosity = 4

// Options are the logging flags.
type Options struct {
	format    string
	verbosity int32
}

// AddFlags registers the options.
func (o *Options) AddFlags(flags *cli.Flags) {
	fs := flags.Group("Logging")
	fs.StringVar(&o.format, "log-format", "text", "Format of the log on standard error: text or json.")
	fs.Int32VarP(&o.verbosity, "v", "v", 0, "Verbosity. From 4, routine events and allowed requests are logged too.")
}

// Validate reports bad values.
func (o *Options) Validate(problems *cli.Problems) {
	if o.format != "text" && o.format != "json" {
		problems.Add("--log-format", o.format, "unknown format", "use text or json")
	}
}

// New returns a logger that writes to w. Both formats quote their values, so a
// caller's text cannot start a line.
//
// The Kubernetes libraries log through it too, always at verbosity 0: higher
// up they print request bodies, and a TokenReview's body is a token.
func (o *Options) New(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: slog.LevelInfo}
	if o.verbosity >= debugVerbosity {
		options.Level = slog.LevelDebug
	}
	handler := func(options *slog.HandlerOptions) slog.Handler {
		if o.format == "json" {
			return slog.NewJSONHandler(w, options)
		}
		return slog.NewTextHandler(w, options)
	}
	klog.SetSlogLogger(slog.New(handler(nil)))
	return slog.New(handler(options))
}
