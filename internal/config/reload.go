package config

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/route"
)

// Reloader follows the config file, if Options.ReloadFile is set.
type Reloader struct {
	Options *Options
	Started Result
	Files   *files.Poller
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// version is what one poll read: the file's content, or why it could not.
type version struct{ content, failure string }

// Watch passes apply the table of each good version. Such a table has the
// settings of Started, and listeners of the same names on the same addresses.
//
// Unlike a credential, half of a config file can be valid, so a version counts only once
// two polls in a row have read it. A rejected one is reported once, and tried again at every
// poll: it may only name a file that has not arrived yet. apply runs inside a poll, so it
// may call files.Load, but not files.Watch.
func (r *Reloader) Watch(apply func(*route.Table) error) {
	if !r.Options.ReloadFile {
		return
	}
	reloads := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "rbacgate_config_reloads_total",
		Help: "New versions of the config file, by result: loaded or rejected.",
	}, []string{"result"})
	inUse := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "rbacgate_config_last_reload_successful",
		Help: "0 while the gate runs on an earlier version of the config file, because it rejected the latest.",
	})
	r.Metrics.MustRegister(reloads, inUse)
	loaded, rejected := reloads.WithLabelValues("loaded"), reloads.WithLabelValues("rejected")
	inUse.Set(1)

	judged := version{string(r.Started.file), fmt.Sprint(nil)}
	previous, good := judged, true
	r.Files.Each(func() {
		data, err := files.Read(r.Options.File)
		now := version{string(data), fmt.Sprint(err)}
		settled := now == previous
		if previous = now; !settled || now == judged && good {
			return
		}
		if err == nil {
			err = r.load(data, apply)
		}
		if err == nil {
			loaded.Inc()
			inUse.Set(1)
			r.Log.Info("reloaded", "file", r.Options.File)
		} else if now != judged {
			rejected.Inc()
			inUse.Set(0)
			r.Log.Warn("keeping the last good version", "file", r.Options.File, "error", err)
		}
		judged, good = now, err == nil
	})
}

func (r *Reloader) load(data []byte, apply func(*route.Table) error) error {
	var problems problem.List
	pinned := *r.Options
	pinned.configData = &data
	next := pinned.CompileFor(r.Started.NodeIPs, &problems)
	if err := problems.Err(); err != nil {
		return err
	}
	if err := checkReloadable(r.Started, next); err != nil {
		return err
	}
	if err := apply(next.Table); err != nil {
		return err
	}
	for _, warning := range problems.Warnings() {
		if warning.File != "" { // those of flags were logged at the start
			r.Log.Warn(warning.String()) //nolint:sloglint // the operator's own file, and no caller's text
		}
	}
	return nil
}

// readConfigFile returns the bytes that the polls agreed on, if this is a reload.
func (c *compiler) readConfigFile() (data []byte, err error) {
	switch {
	case c.configData != nil:
		return *c.configData, nil
	case c.ReadElsewhere != nil:
		return c.ReadElsewhere(c.File)
	default:
		c.file, err = files.Read(c.File)
		return c.file, err
	}
}

func checkReloadable(started, next Result) error {
	if was, now := listenersOf(started.Table), listenersOf(next.Table); was != now {
		return fmt.Errorf("a change of listeners needs a restart: the gate has %s, and the file would give it %s", was, now)
	}
	if next.NeedsAPI && !started.NeedsAPI {
		return errors.New("the first authorized route needs a restart: the gate started with no need of the API server")
	}
	return nil
}

func listenersOf(table *route.Table) string {
	var listeners []string
	for _, listener := range table.Listeners {
		listeners = append(listeners, listener.Name+" on "+strings.Join(listener.Addresses, " and "))
	}
	slices.Sort(listeners)
	return strings.Join(listeners, ", ")
}
