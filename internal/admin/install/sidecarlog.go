package install

import (
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
)

const logTailLines = 10

// showSidecarLog prints the end of the newest log of the sidecar. A rollback
// removes the pod, and with it the only record of why the sidecar failed.
func (r *run) showSidecarLog(s step) {
	paths, _ := filepath.Glob(r.disk.path("/var/log/pods/kube-system_" + s.name + "-" + s.node.name + "_*/" + pod.GateName + "/*.log"))
	var newest string
	var newestTime time.Time
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Size() > 0 && info.ModTime().After(newestTime) {
			newest, newestTime = path, info.ModTime()
		}
	}
	data, err := os.ReadFile(newest)
	if err != nil {
		return
	}
	r.say("%s: the sidecar's log ends with:", s.name)
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	for _, line := range lines[max(0, len(lines)-logTailLines):] {
		// The runtime starts each line with a time, a stream and a tag.
		fields := strings.SplitN(line, " ", 4)
		r.say("  %s", strings.Map(printable, fields[len(fields)-1]))
	}
}

func printable(r rune) rune {
	if unicode.IsControl(r) {
		return ' '
	}
	return r
}
