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

// Reloader follows the config file, if --reload-config is set.
type Reloader struct {
	Options *Options
	Started Result
	Files   *files.Poller
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// Watch passes apply the table of each good version. Such a table has the
// settings of Started, and listeners of the same names on the same addresses.
func (r *Reloader) Watch(apply func(*route.Table) error) {
	if !r.Options.ReloadFile {
		return
	}
	file := r.Options.File
	r.Files.WatchConfig(file, r.Started.file, r.Metrics, func(data []byte) error {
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
	})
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
