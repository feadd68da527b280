package check

import (
	"errors"
	"net/url"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/kube/kubeconf"
	"github.com/rbacgate/rbacgate/internal/problem"
)

// Options say what to check, and as whom.
type Options struct {
	// Program is what the user types to run this binary, for the commands that are printed.
	Program string
	// URL is "" for every gate in the cluster.
	URL                 string
	Kubeconfig, Context string
	// With neither of these, the credential is the monitors' certificate, or else the kubeconfig's.
	ServiceAccount, TokenFile string
	// CAFile and ServerName replace what is found for each gate.
	CAFile, ServerName string
	Timeout            time.Duration
	Concurrency        int
	Output             string
	// Preflight scrapes nothing, and judges the cluster for an install in Namespace.
	Preflight bool
	Namespace string
}

func (o Options) namesToken() bool { return o.ServiceAccount != "" || o.TokenFile != "" }

// The values of Options.Output.
const (
	OutputText = "text"
	OutputJSON = "json"
)

// maxConcurrency keeps the connections within the usual limit of 1,024 open files.
const maxConcurrency = 512

// New reads the files that the options name, and calls nothing. The Checker is good only if it added no problem.
func New(o Options, problems *problem.List) *Checker {
	c := &Checker{given: o, authority: authority{name: "the system's CAs"}}
	if o.Timeout <= 0 {
		problems.Add("--timeout", o.Timeout.String(), "must be positive", "give a duration such as 10s")
	}
	if o.URL != "" {
		c.url = parseURL(o.URL, problems)
	}
	o.checkSettings(problems)
	o.useKubeconfig(c, problems)
	if o.CAFile != "" {
		roots, err := files.ReadBundle(o.CAFile, files.Read)
		if err != nil {
			problems.Add("--ca-file", o.CAFile, err.Error(), "name a PEM file, or leave this out to have the signer's CA found in the cluster")
		} else if roots.Warning != nil {
			problems.Warn("--ca-file", o.CAFile, roots.Warning.Error())
		}
		c.authority = authority{roots.Pool(), o.CAFile}
	}

	switch {
	case o.ServiceAccount != "" && o.TokenFile != "":
		problems.Add("--token-file", o.TokenFile, "cannot be used with --service-account", "give one of them")
	case o.ServiceAccount != "":
		c.credential = credential{account: parseServiceAccount(o.ServiceAccount, problems)}
	case o.TokenFile != "":
		c.credential = readToken(o.TokenFile, problems)
	}
	return c
}

func (o *Options) checkSettings(problems *problem.List) {
	if o.Concurrency < 1 || o.Concurrency > maxConcurrency {
		problems.Add("--concurrency", strconv.Itoa(o.Concurrency), "must be from 1 to "+strconv.Itoa(maxConcurrency), "give a number such as 64")
	}
	if o.Output != OutputText && o.Output != OutputJSON {
		problems.Add("--output", o.Output, "not a format", "give text or json")
	}
	if !isLabel(o.Namespace) {
		problems.Add("--namespace", o.Namespace, "not a namespace's name", "give one such as rbacgate-system")
	}
	if o.Preflight && o.URL+o.ServiceAccount+o.TokenFile+o.CAFile+o.ServerName != "" {
		problems.Add("--preflight", "", "scrapes nothing, so it takes no URL, --service-account, --token-file, --ca-file or --server-name", "leave those out")
	}
}

func parseURL(text string, problems *problem.List) *url.URL {
	const fix = "write it as https://10.0.0.1:10259/metrics"
	u, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@") && (err != nil || u.User != nil || u.Host == ""):
		problems.Add("URL", "", "holds a user or password", fix)
	case err != nil || u.Scheme != "https" || u.Hostname() == "":
		problems.Add("URL", text, "not an https URL, and credentials go nowhere else", fix)
	}
	return u
}

// useKubeconfig takes the API server, the CA and the client certificate from the kubeconfig.
func (o *Options) useKubeconfig(c *Checker, problems *problem.List) {
	config, err := kubeconf.FindContext(o.Kubeconfig, o.Context)
	if err == nil {
		err = c.useCluster(config)
	}
	optional := o.Kubeconfig == "" && o.Context == "" && o.URL != "" && o.ServiceAccount == ""
	switch {
	case err == nil:
	case optional && (clientcmd.IsEmptyConfig(err) || (o.TokenFile != "" && o.CAFile != "")):
	case errors.Is(err, kubeconf.ErrNoContext):
		problems.Add("--context", o.Context, err.Error(), "give one that kubectl config get-contexts lists")
	case clientcmd.IsEmptyConfig(err):
		problems.Add("--kubeconfig", o.Kubeconfig, "no cluster is configured", "name a kubeconfig here or in $KUBECONFIG")
	default:
		problems.Add("--kubeconfig", o.Kubeconfig, err.Error(), "name a kubeconfig that kubectl can use")
	}
}

func (c *Checker) useCluster(config *rest.Config) error {
	client, err := kube.New(config)
	if err != nil {
		return err
	}
	c.cluster = &cluster{client: client, timeout: c.given.Timeout}
	// Only the CA and the certificate are taken, so that a kubeconfig which
	// turns verification off does not turn it off here.
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil || tlsConfig == nil {
		return err
	}
	if tlsConfig.RootCAs != nil {
		c.authority = authority{tlsConfig.RootCAs, "the cluster CA"}
	}
	c.credential, err = clientCertificate(tlsConfig)
	return err
}
