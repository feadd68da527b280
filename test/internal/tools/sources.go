package tools

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// Root returns the top of the checkout that the working directory is in.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "test", "internal", "tools")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is not in a checkout of rbacgate")
}

// buildGate builds this checkout. Go relinks only after a change.
func (s store) buildGate(name string, flags ...string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	file := filepath.Join(s.dir, fmt.Sprintf("checkout-%.8x", sha256.Sum256([]byte(root))), name, "rbacgate")
	return file, locked(filepath.Dir(file), func() error { return goBuild(root, "./cmd/rbacgate", file, flags...) })
}

// Build builds a program of the module in dir, which is relative to Root, for one test.
func Build(t testing.TB, dir, pkg string) string {
	t.Helper()
	root, err := Root()
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), filepath.Base(pkg))
	if err := goBuild(filepath.Join(root, dir), pkg, file); err != nil {
		t.Fatal(err)
	}
	return file
}

// buildPinned builds pkg as the go.mod in the folder of that name, beside this file, pins it.
func buildPinned(folder, pkg string, flags ...string) func(file string) error {
	return func(file string) error {
		root, err := Root()
		if err != nil {
			return err
		}
		return goBuild(filepath.Join(root, "test", "internal", "tools", folder), pkg, file, flags...)
	}
}

const operatorModule = "github.com/prometheus-operator/prometheus-operator"

func copyOperatorCRDs(dir string) error {
	root, err := Root()
	if err != nil {
		return err
	}
	cmd := exec.Command("go", "-C", filepath.Join(root, "test", "internal", "tools", "operator"), "mod", "download", "-json", operatorModule)
	output, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	var module struct{ Dir string }
	if err := json.Unmarshal(output, &module); err != nil {
		return err
	}
	return os.CopyFS(dir, os.DirFS(filepath.Join(module.Dir, "example", "prometheus-operator-crd")))
}

// goBuild ignores default.pgo, with which every dependency would be compiled again.
func goBuild(dir, pkg, file string, flags ...string) error {
	args := slices.Concat([]string{"build", "-trimpath", "-buildvcs=false", "-pgo=off", "-ldflags=-s -w", "-o", file}, flags, []string{pkg})
	cgo := "CGO_ENABLED=0"
	if slices.Contains(flags, "-race") {
		cgo = "CGO_ENABLED=1"
	}
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), cgo)
	return run(cmd)
}

func (s store) goInstall(pkg string) func(file string) error {
	return func(file string) error {
		cmd := exec.Command("go", "install", "-trimpath", pkg)
		cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOBIN="+filepath.Dir(file))
		return run(cmd)
	}
}

// fromConda takes one program out of a conda package. They are Go programs,
// which need nothing else from their environment.
func (s store) fromConda(spec, file string) error {
	prefix := file + ".env"
	err := run(exec.Command(s.micromamba, "create", "--yes", "--no-deps", "--override-channels", "--channel=conda-forge", "--prefix="+prefix, spec))
	if err != nil {
		return err
	}
	return os.Rename(filepath.Join(prefix, "bin", filepath.Base(file)), file)
}

// download fetches one of Kubernetes' release binaries, and checks it against the published sum.
func (s store) download(name, version, file string) error {
	url := fmt.Sprintf("%s/v%s/bin/linux/%s/%s", s.releases, version, runtime.GOARCH, name)
	if err := s.curl(url+".sha256", file+".sha256", "--silent"); err != nil {
		return err
	}
	published, err := os.ReadFile(file + ".sha256")
	if err != nil {
		return err
	}
	if err := s.curl(url, file, "--progress-bar"); err != nil {
		return err
	}
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return err
	}
	want, _, _ := strings.Cut(strings.TrimSpace(string(published)), " ")
	if got := fmt.Sprintf("%x", hash.Sum(nil)); got != want {
		return fmt.Errorf("%s has the checksum %s, but %.64q is published; it was discarded, so try again", url, got, want)
	}
	return os.Chmod(file, 0o755)
}

func (s store) curl(url, file, display string) error {
	cmd := exec.Command("curl", "--fail", "--location", "--proto-redir", "=https", "--retry", "3", "--show-error", display, "--output", file, url)
	cmd.Stderr = s.progress
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("curl %s: %w", url, err)
	}
	return nil
}

func run(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
