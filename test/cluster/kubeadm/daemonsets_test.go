package kubeadm_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/node"
	"github.com/rbacgate/rbacgate/test/internal/pki"
)

func TestDaemonSets(t *testing.T) {
	bin := buildAsInTutorial(t) // while the other tests' nodes wait
	t.Parallel()
	c := newCluster(t, node.New(t, node.IPv4, node.IPv6), "", scheduler, controllerManager, etcd, kubeProxy)
	c.tutorialBin = bin

	c.step("check finds a stock scheduler out of reach", func(c *cluster) {
		c.awaitCheckFailure("reach", "refused", c.url("10259", "/metrics"))
	})

	// Each of these two leaves the node as it found it.
	c.aside("own CA", ownCA)
	c.aside("the last release moves to its own CA and back", moveAndMoveBack)

	c.step("four targets come up with no restart and no manual approval", func(c *cluster) {
		defer c.undisturbed(scheduler, controllerManager, etcd, apiServer, kubeProxy)()
		c.apply("daemonset.yaml")
		c.awaitScrapes(scheduler, controllerManager, etcd, kubeProxy)
		c.awaitStatus("401", c.url("2381", "/metrics"))
		c.awaitCheckSuccess(4)
	})

	c.step("check names a rejected token", func(c *cluster) {
		c.awaitCheckFailure("authentication", "token", c.url("10259", "/metrics"), "--token-file="+pki.TempFile(c.t, "token", "junk"))
	})

	c.step("check names a missing permission, and its fix works", func(c *cluster) {
		c.Run("kubectl", "create", "serviceaccount", "newcomer")
		args := []string{c.url("10259", "/metrics"), "--service-account=default/newcomer"}
		report := c.awaitCheckFailure("authorization", "system:serviceaccount:default:newcomer", args...)
		c.Run("sh", "-c", regexp.MustCompile(`(?m)^ +\$ (.*)$`).FindStringSubmatch(report)[1])
		c.Eventually(func() error {
			_, err := c.check(args...)
			return err
		})
	})

	c.step("check names a component that refuses the gate", func(c *cluster) {
		c.Run("kubectl", "patch", "clusterrole", "rbacgate-gate", "--type=json", "--patch="+c.withoutPathRule("rbacgate-gate"))
		c.awaitCheckFailure("upstream", "403", c.url("10259", "/metrics"), "--service-account="+scraper)
		c.apply("daemonset.yaml")
	})

	c.step("check names a certificate request that nobody approves", func(c *cluster) {
		c.Run("kubectl", "scale", namespace, "deployment/rbacgate-approver", "--replicas=0")
		c.Run("kubectl", "delete", namespace, "pods", "--selector=app.kubernetes.io/component=approver")
		c.Run("kubectl", "delete", namespace, "pods", "--selector=app.kubernetes.io/component=gate")
		c.awaitCheckFailure("trust", "rbacgate-client-"+node.Name, "--service-account="+scraper)
		c.Run("kubectl", "scale", namespace, "deployment/rbacgate-approver", "--replicas=1")
		c.awaitCheckSuccess(4)
	})

	c.step("a component that moves to 0.0.0.0 and back comes up by itself", func(c *cluster) {
		c.edit(scheduler, "--bind-address=127.0.0.1", "--bind-address=0.0.0.0")
		// The gate does not serve this path, so only the scheduler itself can refuse it.
		c.awaitStatus("403", "--insecure", c.url("10259", "/configz"))
		c.edit(scheduler, "--bind-address=0.0.0.0", "--bind-address=127.0.0.1")
		c.awaitScrapes(scheduler)
	})

	c.step("etcd's metrics outlive the API server", etcdOutlivesTheAPIServer)
}

// check runs `rbacgate check` on the second host, as the administrator.
func (c *cluster) check(args ...string) (string, error) {
	kubeconfig := pki.TempFile(c.t, "admin.conf", c.Read("/etc/kubernetes/admin.conf"))
	return c.TryOnPeer(append([]string{"rbacgate", "check", "--kubeconfig=" + kubeconfig}, args...)...)
}

// awaitCheckSuccess waits until check finds that many gates by itself, all well.
func (c *cluster) awaitCheckSuccess(gates int) {
	c.t.Helper()
	c.Eventually(func() error {
		report, err := c.check("--service-account=" + c.account)
		if passed := regexp.MustCompile(`(?m)^  ok +upstream `).FindAllString(report, -1); err == nil && len(passed) != gates*len(c.Addresses) {
			err = fmt.Errorf("not %d gates on each address in:\n%s", gates, report)
		}
		return err
	})
}

// awaitCheckFailure waits until check fails at a stage and names the cause.
func (c *cluster) awaitCheckFailure(stage, cause string, args ...string) (report string) {
	c.t.Helper()
	want := regexp.MustCompile(`(?ms)^  FAIL +` + stage + ` .*` + regexp.QuoteMeta(cause) + `.*^  fix: `)
	c.Eventually(func() (err error) {
		if report, err = c.check(args...); err == nil || !want.MatchString(report) {
			return fmt.Errorf("no failure that matches %s (%w):\n%s", want, err, report)
		}
		return nil
	})
	c.t.Log(report)
	return report
}

// withoutPathRule returns a JSON patch that takes the rule for paths out of a ClusterRole.
func (c *cluster) withoutPathRule(role string) string {
	rules := c.Run("kubectl", "get", "clusterrole", role, `--output=jsonpath={range .rules[*]}{.nonResourceURLs}{"\n"}{end}`)
	before, _, _ := strings.Cut(rules, "/metrics")
	return fmt.Sprintf(`[{"op": "remove", "path": "/rules/%d"}]`, strings.Count(before, "\n"))
}
