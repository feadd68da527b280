package logging

import "github.com/rbacgate/rbacgate/internal/cli"

// AddIgnoredFlags accepts the klog flags that kube-rbac-proxy's manifests carry.
// They are left out of the help, and do nothing.
func AddIgnoredFlags(flags *cli.Flags) {
	fs := flags.Group("Logging")
	for _, name := range []string{"logtostderr", "alsologtostderr", "add-dir-header", "one-output", "skip-headers", "skip-log-headers"} {
		fs.Bool(name, false, "")
		fs.Lookup(name).Hidden = true
	}
	for _, name := range []string{"log-backtrace-at", "log-dir", "log-file", "log-file-max-size", "log-flush-frequency", "stderrthreshold", "vmodule"} {
		fs.String(name, "", "")
		fs.Lookup(name).Hidden = true
	}
}
