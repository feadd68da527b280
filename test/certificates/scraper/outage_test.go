package scraper

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/rbacgate/rbacgate/test/internal/expect"
	"github.com/rbacgate/rbacgate/test/internal/gate"
	"github.com/rbacgate/rbacgate/test/internal/must"
	"github.com/rbacgate/rbacgate/test/internal/tools"
)

func TestScrapesOutlastTheAPIServer(t *testing.T) {
	s := install(t).start()
	bundle, cert := s.release.Bundle(), s.awaitScraper(nil)
	scraper := s.client(bundle, gate.ClientOptions{Cert: cert, NewConnections: true})
	withToken := s.client(bundle, gate.ClientOptions{Token: shared.T(t).Caller("/metrics").Token})
	s.awaitPages(scraper, http.StatusOK)
	pages := s.pages()
	daemonSets, staticPod := pages[:3], pages[3]
	must.Succeed(t, expectPages(withToken, daemonSets))
	stop := keepChecking(t, func() error { return expectPages(scraper, daemonSets) })
	awaitWatch := func(want float64) {
		for _, page := range pages {
			gate.Eventually(t, func() error {
				if got := scraper.Metrics(page + "/rbacgate").Sum("rbacgate_signer_watch_up"); got != want {
					return fmt.Errorf("%s: rbacgate_signer_watch_up is %v", page, got)
				}
				return nil
			})
		}
	}
	restart := func(args ...string) {
		s.staticPod.Kill()
		s.staticPod = gate.Start(t, append(args, s.staticPodArgs...)...)
		s.staticPod.Address("etcd")
	}

	shared.StopAPIServer()
	endOutage := sync.OnceFunc(func() { must.Succeed(t, errors.Join(shared.StartAPIServer(), shared.AwaitRBAC())) })
	defer endOutage()
	for _, page := range daemonSets {
		withToken.Await(page, http.StatusServiceUnavailable) // so --outage-grace is over
	}
	awaitWatch(0)

	// The stored list counts only with the flag that it was read under.
	restart()
	scraper.Expect(staticPod, http.StatusUnauthorized)
	restart("--signer-namespace=another")
	scraper.Expect(staticPod, http.StatusUnauthorized)

	// The last release still takes its certificate from the directory, and harms nothing there.
	s.staticPod.Kill()
	release := gate.Command(t, s.staticPodArgs...)
	release.Path = tools.ReleaseBinary(t)
	s.staticPod = gate.StartCommand(t, release)
	scraper.Expect(s.staticPod.URL("etcd")+"/livez", http.StatusOK)

	restart(signerFlag)
	expect.Contains(t, scraper.Expect(staticPod, http.StatusOK).Body, "etcd_server_has_leader 1")

	// A DaemonSet's gate has to know which of its addresses are internal, too.
	stop()
	s.worker.Kill()
	s.worker = gate.Start(t, s.worker.Args()...)
	scraper.Expect(s.worker.URL("kube-proxy")+"/metrics", http.StatusOK)
	stop = keepChecking(t, func() error { return expectPages(scraper, daemonSets) })

	// An API server that hangs holds up a start no more than one that is gone.
	endOutage()
	awaitWatch(1)
	shared.PauseAPIServer()
	defer shared.ResumeAPIServer()
	restart(signerFlag)
	scraper.Expect(staticPod, http.StatusOK)
	stop()
}
