package check

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
	"github.com/rbacgate/rbacgate/internal/admin/shell"
	"github.com/rbacgate/rbacgate/internal/kube"
	"github.com/rbacgate/rbacgate/internal/names"
	"github.com/rbacgate/rbacgate/internal/pki"
)

// fillTime is how long a signer takes to fill the Secret. An install is often checked sooner.
const fillTime = 10 * time.Second

// monitors is the certificate that the signer keeps for scrapers. For the zero value it keeps none.
type monitors struct {
	namespace, name string // of its Secret
	credential      credential
	fault           *failure // why no gate would accept it
	due             bool     // nothing is known to keep the signer from mending that
	err             error    // why it is unknown
}

func (m monitors) exist() bool    { return m.name != "" }
func (m monitors) secret() string { return m.namespace + "/" + m.name }

func (c *Checker) usesMonitors() bool {
	return c.monitors.exist() && c.monitors.err == nil && !c.given.namesToken()
}

// findMonitors reads the Secret that the signer's own flag names. Others may write that
// Secret, so what it holds is used only if the signer has listed it.
func (c *Checker) findMonitors(ctx context.Context) (m monitors) {
	if c.cluster == nil {
		return m
	}
	k := c.cluster.controller(ctx, signer)
	if k.deployment == nil {
		return m
	}
	for _, container := range pod.Containers(&k.deployment.Spec.Template.Spec) {
		if namespace, name, _ := strings.Cut(pod.FlagsOf(container).Value("scraper-secret"), "/"); isLabel(namespace) && isObjectName(name) {
			m.namespace, m.name = namespace, name
		}
	}
	if !m.exist() || c.given.namesToken() {
		return m
	}
	m.credential = credential{ofMonitors: true, user: names.ScraperUser, description: "the monitors' certificate"}
	for deadline := time.Now().Add(min(c.given.Timeout, fillTime)); ; {
		m.fault, m.err = c.readMonitors(ctx, k, &m)
		if m.fault == nil || !m.due || time.Now().After(deadline) || !kube.Sleep(ctx, time.Second) {
			return m
		}
	}
}

func (c *Checker) readMonitors(ctx context.Context, k *controller, m *monitors) (*failure, error) {
	var secret corev1.Secret
	name := "the Secret " + m.secret()
	if err := c.cluster.get(ctx, "/api/v1/namespaces/"+m.namespace+"/secrets/"+m.name, &secret); apierrors.IsNotFound(err) {
		return &failure{cause: name + " is missing", advice: "create it empty, and the signer fills it",
			commands: []string{c.kubectl("create", "secret", "generic", m.name, "--namespace="+m.namespace)}}, nil
	} else if err != nil {
		return nil, err
	}
	record, err := c.cluster.configMap(ctx, k.namespace, names.CA)
	if apierrors.IsNotFound(err) {
		return c.missingRecord(k), nil
	} else if err != nil {
		return nil, err
	}
	listed, _ := pki.ParseBundle([]byte(record[names.Scrapers])) // as in a gate, what cannot be read is not listed
	var cause string
	switch pair, err := pki.ParseKeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]); {
	case len(secret.Data[corev1.TLSCertKey]) == 0:
		cause = name + " is empty"
	case err != nil:
		cause = name + " does not hold a certificate and its key"
	case time.Now().After(pair.Leaf.NotAfter):
		cause = "the one in " + name + " expired " + timestamp(pair.Leaf.NotAfter)
	case !slices.ContainsFunc(listed.Certificates, pair.Leaf.Equal):
		cause = "the one in " + name + " is not listed in " + names.Scrapers + " of the ConfigMap " + k.namespace + "/" + names.CA
	default:
		m.credential.certificate = pair
		return nil, nil
	}
	return c.notReplaced(ctx, k, m).after(cause + ", and "), nil
}

// notReplaced says why the signer has not put a good certificate in the Secret.
func (c *Checker) notReplaced(ctx context.Context, k *controller, m *monitors) *failure {
	if f := c.down(k); f != nil {
		return f
	}
	account := kube.Account{Namespace: k.namespace, Name: k.deployment.Spec.Template.Spec.ServiceAccountName}
	if verb := c.cluster.deniedVerb(ctx, accountIdentity(account), "secrets", m.namespace, m.name, "get", "patch"); verb != "" {
		return c.restoreRights("the signer may not " + verb + " that Secret")
	}
	m.due = true
	return &failure{cause: "the signer has not replaced it", advice: "wait a minute; after that, the signer's log says what stops it", commands: []string{c.on(k, "logs", "--tail=20")}}
}

// unreadMonitors says that a run did not test what the monitors scrape with.
func (c *Checker) unreadMonitors(reports []report) []finding {
	if c.monitors.err == nil || !slices.ContainsFunc(reports, func(r report) bool { return r.target.own }) {
		return nil
	}
	return []finding{{"scraper-certificate", "the monitors' certificate", statusUnknown, &failure{
		cause: "not tested: " + c.monitors.err.Error(), advice: "run this as someone who may read the Secret " + c.monitors.secret() + " and the signer's ConfigMap",
	}}}
}

// credentialFor chooses the monitors' certificate for the gates that are meant to accept it.
func (c *Checker) credentialFor(ctx context.Context, t target) credential {
	takesOnlyOthers := func(p *gatePod) bool { return p.hasClientCA && !p.follows }
	if c.usesMonitors() && (t.own || t.gate != nil && t.gate.follows) && !slices.ContainsFunc(c.cluster.sidecarsOf(ctx, t), takesOnlyOthers) {
		return c.monitors.credential
	}
	return c.credential
}

// rejectsMonitors explains a gate that refuses a certificate which is listed and good.
func (c *Checker) rejectsMonitors(ctx context.Context, t target) *failure {
	return cmp.Or(c.notFollowing(ctx, t), &failure{
		cause:    "it has not read the signer's list",
		advice:   "see that it has --signer-namespace=" + c.cluster.controller(ctx, signer).namespace + "; if so, its log says why it cannot watch that list",
		commands: []string{c.logs(t)},
	})
}

// notFollowing explains a gate that is known not to watch the signer's ConfigMap, or returns nil.
func (c *Checker) notFollowing(ctx context.Context, t target) *failure {
	namespace := c.cluster.controller(ctx, signer).namespace
	if namespace == "" {
		return nil
	}
	pods, onNode := c.cluster.sidecarsOf(ctx, t), t.isOnNode()
	if onNode {
		pods = []*gatePod{t.gate}
	}
	for _, p := range pods {
		who := accountIdentity(p.account)
		if onNode {
			who = t.identity
		}
		if !p.follows {
			return c.giveSignerNamespace(p, onNode, namespace, "it has no --signer-namespace")
		}
		if p.signerNamespace != "" && p.signerNamespace != namespace {
			return c.giveSignerNamespace(p, onNode, namespace, "its --signer-namespace is "+p.signerNamespace+", whose owner decides who it admits, and the signer is in "+namespace)
		}
		if verb := c.cluster.deniedVerb(ctx, who, "configmaps", namespace, names.CA, "list", "watch"); verb != "" {
			f := c.restoreRights(who.user + " may not " + verb + " the ConfigMap " + namespace + "/" + names.CA)
			if onNode {
				return f
			}
			return cmp.Or(c.missingBinding(ctx, []*gatePod{p}), f)
		}
	}
	return nil
}

func (c *Checker) giveSignerNamespace(p *gatePod, onNode bool, namespace, cause string) *failure {
	const orToken = "; if your scraper sends a token, check with --service-account instead"
	flag := "--signer-namespace=" + namespace
	switch {
	case onNode && p.static:
		return &failure{cause: cause, advice: "run this on its node, with this release's image" + orToken,
			commands: []string{shell.Join("sudo", "rbacgate", "install", "--image=IMAGE", flag)}}
	case onNode:
		return &failure{cause: cause, advice: "apply this release's manifest, or upgrade the chart, and wait for the DaemonSets' new pods" + orToken,
			commands: []string{c.kubectl("apply", "--filename=MANIFEST")}}
	}
	return &failure{cause: cause, advice: "put " + flag + " in the gate's args" + orToken,
		commands: []string{c.kubectl("edit", "KIND/NAME", "--namespace="+p.namespace)}}
}
