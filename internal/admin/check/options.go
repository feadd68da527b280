package check

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rbacgate/rbacgate/internal/cli"
	"github.com/rbacgate/rbacgate/internal/files"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/shell"
)

// Options is the command line of `rbacgate check`.
type Options struct {
	URL            string // "" for every gate in the cluster
	Kubeconfig     string
	Context        string
	ServiceAccount string
	TokenFile      string
	CAFile         string
	ServerName     string
	Timeout        time.Duration
	Concurrency    int
	Output         string
	Preflight      bool
	Namespace      string
}

const (
	outputText = "text"
	outputJSON = "json"
	// maxConcurrency keeps the connections within the usual limit of 1,024 open files.
	maxConcurrency = 512
)

// AddFlags declares every option but the URL.
func (o *Options) AddFlags(flags *cli.Flags) {
	caller := flags.Group("Whom to scrape as (default: the kubeconfig's client certificate, never its token)")
	caller.StringVar(&o.ServiceAccount, "service-account", "", "This service account, as `namespace/name`, with a token that lasts 10 minutes.")
	caller.StringVar(&o.TokenFile, "token-file", "", "The bearer token in this `file`.")

	connection := flags.Group("Connection")
	connection.StringVar(&o.Kubeconfig, "kubeconfig", "", "Kubeconfig `file`; by default, found as kubectl does. Not needed with a URL, --token-file and --ca-file.")
	connection.StringVar(&o.Context, "context", "", "The `name` of a context in that kubeconfig. Default: its current one.")
	connection.StringVar(&o.CAFile, "ca-file", "", "Trust the CAs in this `file` instead of the signer's, which is found in the cluster, or the kubeconfig's.")
	connection.StringVar(&o.ServerName, "server-name", "", "The `name` that the gate's certificate must have, instead of the URL's host.")
	connection.DurationVar(&o.Timeout, "timeout", 10*time.Second, "How long to wait for each connection and each reply.")
	connection.IntVar(&o.Concurrency, "concurrency", 64, "How many targets to check at once, up to 512.")

	flags.Group("Output").StringVarP(&o.Output, "output", "o", outputText, "The `format`: text, or json for one document at the end.")

	before := flags.Group("Before installing")
	before.BoolVar(&o.Preflight, "preflight", false,
		"Scrape nothing and change nothing. Say what will and will not work on this cluster, and which of the chart's values to set.")
	before.StringVarP(&o.Namespace, "namespace", "n", "rbacgate-system", "With --preflight, the `namespace` that you will install in.")
}

// Checker reads the files that the options name and, if all is well with them
// and with problems, gets the service account's token.
func (o *Options) Checker(ctx context.Context, problems *cli.Problems) (*Checker, error) {
	c := &Checker{given: *o, serverName: o.ServerName, timeout: o.Timeout, authority: authority{name: "the system's CAs"}}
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

	var account kube.Account
	switch {
	case o.ServiceAccount != "" && o.TokenFile != "":
		problems.Add("--token-file", o.TokenFile, "cannot be used with --service-account", "give one of them")
	case o.ServiceAccount != "":
		account = parseServiceAccount(o.ServiceAccount, problems)
	case o.TokenFile != "":
		c.credential = readToken(o.TokenFile, problems)
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	var err error
	if o.ServiceAccount != "" {
		c.credential, err = c.cluster.tokenFor(ctx, account)
	}
	return c, err
}

func (o *Options) checkSettings(problems *cli.Problems) {
	if o.Concurrency < 1 || o.Concurrency > maxConcurrency {
		problems.Add("--concurrency", strconv.Itoa(o.Concurrency), "must be from 1 to "+strconv.Itoa(maxConcurrency), "give a number such as 64")
	}
	if o.Output != outputText && o.Output != outputJSON {
		problems.Add("--output", o.Output, "not a format", "give text or json")
	}
	if !isLabel(o.Namespace) {
		problems.Add("--namespace", o.Namespace, "not a namespace's name", "give one such as rbacgate-system")
	}
	if o.Preflight && o.URL+o.ServiceAccount+o.TokenFile+o.CAFile+o.ServerName != "" {
		problems.Add("--preflight", "", "scrapes nothing, so it takes no URL, --service-account, --token-file, --ca-file or --server-name", "leave those out")
	}
}

func parseURL(text string, problems *cli.Problems) *url.URL {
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
func (o *Options) useKubeconfig(c *Checker, problems *cli.Problems) {
	config, err := kube.FindContext(o.Kubeconfig, o.Context)
	if err == nil {
		err = c.useCluster(config)
	}
	optional := o.Kubeconfig == "" && o.Context == "" && o.URL != "" && o.ServiceAccount == ""
	switch {
	case err == nil:
	case optional && (clientcmd.IsEmptyConfig(err) || (o.TokenFile != "" && o.CAFile != "")):
	case errors.Is(err, kube.ErrNoContext):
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
	c.cluster = newCluster(client, c.timeout)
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

// commandLine is the `rbacgate check` command that has these options.
func (o Options) commandLine() string {
	words := strings.Fields(cli.Program() + " check")
	for _, flag := range [][2]string{
		{"--kubeconfig=", o.Kubeconfig}, {"--context=", o.Context}, {"--service-account=", o.ServiceAccount}, {"--token-file=", o.TokenFile},
		{"--ca-file=", o.CAFile}, {"--server-name=", o.ServerName}, {"", o.URL},
	} {
		if flag[1] != "" {
			words = append(words, flag[0]+flag[1])
		}
	}
	return shell.Join(words...)
}

// kubectl is a kubectl command for the cluster that was checked.
func (c *Checker) kubectl(args ...string) string { return c.clusterCommand("kubectl", args) }

func (c *Checker) clusterCommand(program string, args []string) string {
	words := append([]string{program}, args...)
	if c.given.Kubeconfig != "" {
		words = append(words, "--kubeconfig="+c.given.Kubeconfig)
	}
	if c.given.Context != "" {
		words = append(words, map[string]string{"kubectl": "--context=", "helm": "--kube-context="}[program]+c.given.Context)
	}
	return shell.Join(words...)
}
