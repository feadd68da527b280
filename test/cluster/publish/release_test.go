package publish

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/must"
)

func TestRelease(t *testing.T) {
	origin := commitCheckout(t)
	p := newPublisher(t, origin, newNetwork(t))

	p.step("a mistake pushes nothing", func(p *publisher) {
		p.fails("?? stray", "touch stray; trap 'rm stray' EXIT; "+release)
		p.fails("is of another commit", `git tag `+version+` "$(git -c user.name=test -c user.email=test@example.test commit-tree -m Other 'HEAD^{tree}')"
			trap 'git tag --delete `+version+`' EXIT; `+release)
		p.fails("cannot tell whether", release, "REGISTRY=127.0.0.1:5001")
		p.fails("check COSIGN_KEY and COSIGN_PASSWORD", release, p.key(), "COSIGN_PASSWORD=wrong", "PLATFORMS=linux/"+runtime.GOARCH)
		p.want("", "crane catalog "+address+"; ls dist")
	})
	spies := t.TempDir()
	p.step("make release", func(p *publisher) {
		p.run(`printf '#!/bin/sh\nenv >>"$0.env"; exec %s "$@"\n' "$(command -v jq)" >"$1/jq"; chmod +x "$1/jq"`, spies)
		p.t.Log(p.run(`PATH="$1:$PATH" SIGNING_KEY=$(cat "$2/cosign.key") `+strings.TrimSuffix(release, `"$@"`)+"COSIGN_KEY=env://SIGNING_KEY", spies, p.keys))
	})
	p.step("the build inherits no key or password", func(p *publisher) {
		p.want("VERSION="+version, `grep -E '^VERSION=|COSIGN_|SIGNING_KEY' "$1/jq.env" | sort -u`, spies)
	})
	p.step("the image has each architecture's binary", imageHoldsTheBinaries)
	p.step("the chart and the manifests name its digest", pinnedToTheDigest)
	p.step("each platform has an archive and an SBOM", archivesAndSBOMs)
	p.step("only the signer's key verifies it", signatures)

	p.step("a published version is not replaced", func(p *publisher) {
		digest := p.run("crane digest " + tagged)
		p.fails("is there already", release)
		p.fails("is published already", release, "DIST="+p.t.TempDir(), "PLATFORMS=linux/"+runtime.GOARCH)
		p.run(release, "DIST="+p.t.TempDir(), linux) // but the same image may be pushed again
		p.want(digest, "crane digest "+tagged)
	})

	p.step("a build from nothing gives the same digests", func(p *publisher) {
		other := newPublisher(p.t, origin, newNetwork(p.t))
		other.env = append(other.env, "GOCACHE="+p.t.TempDir(), "TZ=Asia/Tokyo")
		if output := other.run("umask 077; "+release, linux); !strings.Contains(output, "Nothing is signed") {
			p.t.Errorf("no word that a release without a key is unsigned:\n%s", output)
		}
		for _, ref := range []string{tagged, chartRef} {
			other.want(p.run("crane digest "+ref), "crane digest "+ref)
		}
		p.run(`cd `+files+` && sha256sum --check --strict "$1"`, filepath.Join(other.clone, files, "SHA256SUMS"))
	})
}

func imageHoldsTheBinaries(p *publisher) {
	p.want("linux/amd64\nlinux/arm64", "crane manifest "+tagged+` | jq -r '.manifests[].platform | .os + "/" + .architecture'`)
	for _, arch := range []string{"amd64", "arm64"} {
		p.run(`cmp <(crane export --platform=linux/$1 `+tagged+` - | tar -xO usr/local/bin/rbacgate) <(tar -xzOf `+files+`*_linux_$1.tar.gz rbacgate)`, arch)
		p.want(arch+" "+p.run("git rev-parse HEAD"),
			`crane config --platform=linux/$1 `+tagged+` | jq -r '.architecture + " " + .config.Labels["org.opencontainers.image.revision"]'`, arch)
	}
}

func pinnedToTheDigest(p *publisher) {
	const images = ` | sed -n 's/^ *image: "\(.*\)"$/\1/p' | sort -u`
	image := p.image()
	p.want(image, "cat "+files+"image.txt")
	p.want(image, "helm template --plain-http oci://"+chartRef+images)
	for _, name := range []string{"own-ca.yaml", "signer.yaml", "daemonset.yaml", "static-pods.yaml", "monitors.yaml"} {
		p.run(`sed "s|localhost/rbacgate:dev|$2|" deploy/$1 | diff - `+files+`$1`, name, image)
	}
	p.want(image, "cat "+files+"*.yaml"+images)
}

func archivesAndSBOMs(p *publisher) {
	platforms := strings.Fields(os.Getenv("PLATFORMS"))
	if len(platforms) == 0 {
		p.t.Fatal("PLATFORMS is empty; run this test with `make e2e-release`")
	}
	for _, platform := range platforms {
		dir := p.t.TempDir()
		base := filepath.Join(p.clone, files, "rbacgate_"+version+"_"+strings.Replace(platform, "/", "_", 1))
		unpack, suffix := `tar -xzf "$2.tar.gz"`, ""
		if strings.HasPrefix(platform, "windows/") {
			unpack, suffix = `unzip -q "$2.zip"`, ".exe"
		}
		p.want("LICENSE\nREADME.md\nkubectl-rbacgate"+suffix+"\nrbacgate"+suffix, `cd "$1"; `+unpack+`; cmp rbacgate* kubectl-*; LC_ALL=C ls`, dir, base)
		info, err := buildinfo.ReadFile(filepath.Join(dir, "rbacgate"+suffix))
		must.Succeed(p.t, err)
		settings := map[string]string{}
		for _, setting := range info.Settings {
			settings[setting.Key] = setting.Value
		}
		if got := settings["GOOS"] + "/" + settings["GOARCH"]; got != platform {
			p.t.Errorf("the archive for %s holds a binary for %s", platform, got)
		}

		p.want("CycloneDX rbacgate "+version, `jq -r '[.bomFormat, .metadata.component.name, .metadata.component.version] | join(" ")' "$1.cdx.json"`, base)
		listed := strings.Fields(p.run(`jq -r '.components[] | .name + "@" + .version' "$1.cdx.json"`, base))
		linked := []string{"stdlib@" + info.GoVersion}
		for _, module := range info.Deps {
			linked = append(linked, module.Path+"@"+module.Version)
		}
		for _, module := range linked {
			if !slices.Contains(listed, module) {
				p.t.Errorf("the SBOM for %s lacks %s; it has %s", platform, module, listed)
			}
		}
	}
	p.want(p.run("cd "+files+"; LC_ALL=C ls | grep -v ^SHA256SUMS"), "cut -c 67- "+files+"SHA256SUMS")
}

func signatures(p *publisher) {
	dir := p.t.TempDir()
	p.run(`cp `+files+`* "$2/cosign.pub" "$1"`, dir, p.keys)
	p.clone = dir
	commands := strings.Split(documented(p.t, "cosign verify"), "\n")
	for _, command := range commands {
		p.run(command)
	}
	// A node that is given one architecture's digest can check that too.
	p.run(`cosign verify --key=cosign.pub --insecure-ignore-tlog "$(crane digest --full-ref --platform=linux/arm64 ` + tagged + `)"`)

	p.fails("own-ca.yaml: FAILED", "echo >>own-ca.yaml; "+commands[3])
	p.fails("invalid signature", "cp SHA256SUMS sums; trap 'mv sums SHA256SUMS' EXIT; echo >>SHA256SUMS; "+commands[2])
	p.run("cosign generate-key-pair --output-key-prefix=other && mv other.pub cosign.pub")
	for _, command := range commands[:3] {
		p.fails("failed to verify signature", command)
	}
}
