package artifacts

import (
	"debug/buildinfo"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/must"
)

// Each platform compiles every dependency again, so macOS is built for only one processor.
func TestOtherPlatformsBuild(t *testing.T) {
	for platform, unpack := range map[string]string{
		"linux/arm64":   "tar -xzf *.tar.gz",
		"darwin/arm64":  "tar -xzf *.tar.gz",
		"windows/amd64": "unzip *.zip && mv rbacgate.exe rbacgate",
	} {
		t.Run(platform, func(t *testing.T) {
			dist := t.TempDir()
			run(t, must.Repo(t), "make", "dist", "DIST="+dist, "VERSION="+version, "PGO=off", "PLATFORMS="+platform)
			run(t, dist, "sh", "-c", unpack)
			binary := filepath.Join(dist, "rbacgate")
			info, err := buildinfo.ReadFile(binary)
			must.Succeed(t, err)
			system, processor, _ := strings.Cut(platform, "/")
			expect.Contains(t, info.String(), "GOOS="+system, "GOARCH="+processor, "CGO_ENABLED=0")
			if system == "linux" {
				checkStatic(t, binary)
			}
		})
	}
}
