// Package config compiles a gate's settings, presets and config file into a route
// table, and reports all that is wrong with them. It reads the files that they name,
// and neither listens nor calls anything.
package config

import (
	"time"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/review"
	"github.com/rbacgate/rbacgate/internal/route"
)

// Options say what to serve, and how, in the user's own words. They are valid once
// Compile has found no problem. docs/flags.md describes each.
type Options struct {
	// A listener for Upstream, as kube-rbac-proxy has it.
	SecureAddress, InsecureAddress      string
	Upstream                            Upstream
	AllowPaths, IgnorePaths, ProbePaths []string

	// Listeners for Kubernetes' components. PresetsBy is ByPath or ByComponent.
	Presets       []string
	PresetsBy     string
	NodeAddresses []string

	// File has more listeners or, in kube-rbac-proxy's format, what Upstream's callers need.
	File       string
	ReloadFile bool

	// EndpointsPort, unless 0, serves the gate's own health and metrics.
	EndpointsPort int

	// SignerNamespace, unless empty, has the signer's list of scrapers' certificates.
	SignerNamespace string

	ClientCAFile string
	Audiences    []string
	Reviews      review.Options
	// AuditLogPath is empty if there is to be no audit log.
	AuditLogPath string

	// Settings go into the table, with the fields below compiled into them.
	Settings        route.Settings
	TLSMinVersion   string
	TLSCipherSuites []string
	TLSCurves       []int32
	// HTTP2Frame is brought within what HTTP/2 allows, so 0 is the smallest.
	HTTP2Streams, HTTP2Buffer, HTTP2Frame uint32

	UpstreamTimeout time.Duration
	ReloadInterval  time.Duration
	// KeyIsGiven says that the serving key is the user's, and so may be RSA.
	KeyIsGiven bool

	// ReadElsewhere, if set, says that the options are for a container and not for this
	// machine. It reads File, and no other file is read.
	ReadElsewhere files.ReadFunc

	// configData, if set, stands for the content of File.
	configData *[]byte
}
