package main

import (
	"context"
	"net"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rbacgate/rbacgate/internal/issuer"
	"github.com/rbacgate/rbacgate/internal/issuer/policy"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/problem"
)

const externalIPsHelp = "Let a node's certificate name its ExternalIPs too, under the same rules as its InternalIPs."

func newSignerCommand() *command {
	c := newCommand("signer", "Sign gates' serving certificates with a CA of their own.", `
Sign gates' serving certificates with a CA that only scrapers trust. It answers
requests for the signer name rbacgate.internal/serving, and no others.

Usage:
  rbacgate signer --namespace=NAMESPACE [flags]

Example, which also gives the pods of one DaemonSet their nodes' addresses:
  rbacgate signer --namespace=rbacgate-system \
    --trusted-service-accounts=rbacgate-system/rbacgate-workers`)
	namespace := c.flags.Group("The CA").String("namespace", "",
		"Namespace of the Secret rbacgate-ca, which holds the CA, and of the ConfigMap rbacgate-ca, which records the CAs to trust. Required.")
	secret := c.flags.Group("The scraper").String("scraper-secret", "",
		"Secret, as namespace/name, to fill with the scraper's client certificate, and renew. It must exist, and its tls.crt and tls.key are overwritten. Off by default.")
	var scraperSecret types.NamespacedName
	var o policy.Options
	fs := c.flags.Group("What to sign")
	fs.StringSliceVar(&o.TrustedAccounts, "trusted-service-accounts", nil,
		"Service accounts, as namespace/name, whose pods get their node's addresses. Other pods get their Services' names.")
	fs.StringSliceVar(&o.AllowedCIDRs, "allowed-cidrs", nil,
		"Ranges that every node's addresses must lie in. Default: any address but loopback.")
	fs.StringSliceVar(&o.DeniedCIDRs, "denied-cidrs", nil,
		"Ranges that no certificate may name, such as virtual IPs and the pods' network.")
	fs.StringSliceVar(&o.DNSNames, "allowed-dns-names", nil,
		"DNS names that a node's certificate may hold. {node} stands for the requester's node; a name without it is shared by all.")
	fs.BoolVar(&o.ExternalIPs, "allow-external-ips", false, externalIPsHelp)
	fs.DurationVar(&o.MaxLifetime, "max-lifetime", policy.DefaultMaxLifetime, "The longest lifetime of a certificate. A request for more gets this.")

	parse := func(problems *problem.List) *policy.Policy {
		if len(validation.IsDNS1123Label(*namespace)) > 0 {
			problems.Add("--namespace", *namespace, "not a namespace's name", "give the signer's own, such as rbacgate-system")
		}
		scraperSecret = parseScraperSecret(*secret, problems)
		return policy.ForSigner(o, problems)
	}
	return asIssuer(c, parse, func(ctx context.Context, o issuer.Options) error {
		return issuer.RunSigner(ctx, o, *namespace, scraperSecret)
	})
}

func parseScraperSecret(value string, problems *problem.List) types.NamespacedName {
	namespace, name, _ := strings.Cut(value, "/")
	switch {
	case value == "":
	case len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0:
		problems.Add("--scraper-secret", value, "not a Secret's namespace and name", "write it like monitoring/"+names.ScraperSecret)
	case name == names.CA:
		problems.Add("--scraper-secret", value, "that name is the CA's, which would be overwritten", "give another Secret, such as "+namespace+"/"+names.ScraperSecret)
	}
	return types.NamespacedName{Namespace: namespace, Name: name}
}

func newApproverCommand() *command {
	c := newCommand("approver", "Approve gates' certificate requests.", `
Approve the certificate requests of gates, and leave all others alone.

Usage:
  rbacgate approver [flags]

Example, which also admits the workers in one subnet, apart from its virtual IP:
  rbacgate approver --trusted-service-accounts=rbacgate-system/rbacgate \
    --allowed-cidrs=10.0.0.0/24 --denied-cidrs=10.0.0.100/32`)
	var o policy.Options
	fs := c.flags.Group("What to approve")
	fs.StringSliceVar(&o.TrustedAccounts, "trusted-service-accounts", nil,
		"Service accounts, as namespace/name, whose pods may obtain the gate identity of the node they run on.")
	fs.StringSliceVar(&o.AllowedCIDRs, "allowed-cidrs", nil,
		"Ranges that every node's addresses must lie in. Without them, only control-plane nodes get serving certificates.")
	fs.StringSliceVar(&o.DeniedCIDRs, "denied-cidrs", nil,
		"Ranges that no certificate may name, such as virtual IPs and load balancer pools.")
	fs.StringSliceVar(&o.DNSNames, "allowed-dns-names", nil,
		"DNS names that a serving certificate may hold. {node} stands for the requester's node; a name without it is shared by all.")
	fs.BoolVar(&o.ExternalIPs, "allow-external-ips", false, externalIPsHelp)
	fs.DurationVar(&o.MaxLifetime, "max-lifetime", policy.DefaultMaxLifetime, "The longest lifetime that a request may ask for.")
	serving := fs.String("serving-signer-name", names.ServingSigner, "Signer of the gates' serving certificates.")
	client := fs.String("client-signer-name", names.ClientSigner, "Signer of the gates' client certificates.")

	parse := func(problems *problem.List) *policy.Policy { return policy.ForApprover(o, *serving, *client, problems) }
	return asIssuer(c, parse, issuer.RunApprover)
}

// asIssuer adds the flags that both commands have, and makes c parse a policy and run with it.
func asIssuer(c *command, parse func(*problem.List) *policy.Policy, run func(context.Context, issuer.Options) error) *command {
	var o issuer.Options
	c.flags.Group("Health").StringVar(&o.HealthAddress, "health-listen-address", "",
		"Serve /healthz, /livez, /readyz and /metrics here, over plain HTTP, such as :8080. Off by default.")
	findConfig, logs := kubeconfigFlag(c.flags), logFlags(c.flags)
	c.check = func(problems *problem.List) {
		logs.Validate(problems)
		if _, _, err := net.SplitHostPort(o.HealthAddress); err != nil && o.HealthAddress != "" {
			problems.Add("--health-listen-address", o.HealthAddress, "not a host and port", "give one such as :8080")
		}
		o.Policy = parse(problems)
	}
	c.run = func(ctx context.Context, _ []string, problems *problem.List) error {
		o.API = findConfig(problems)
		if err := c.report(problems); err != nil {
			return err
		}
		o.Log = logs.New(c.ErrOrStderr())
		return run(ctx, o)
	}
	return c
}
