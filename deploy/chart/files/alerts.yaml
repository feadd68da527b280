# A Prometheus rule file, and the spec of the chart's PrometheusRule.
groups:
- name: rbacgate
  rules:
  # A scraper that verifies TLS cannot read the metrics of a gate whose
  # certificate is self-signed or expired. This is how it hears of one.
  - alert: RbacgateDown
    expr: up{job="rbacgate"} == 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A gate cannot be scraped.
      description: The gate at {{ $labels.instance }} is down, has no trusted certificate, or refuses Prometheus. `rbacgate check` says which.

  - alert: RbacgateNotScraped
    expr: absent(up{job="rbacgate"})
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Prometheus has no gate among its targets.
      description: Prometheus does not select the monitors, or may not list endpoints in rbacgate's namespace (see monitoring.readers). Or the monitors were dropped while their CA or certificate was empty; change a label on them.

  # A gate renews by 90% of a certificate's life. One that lasts a year or more,
  # such as the one that `rbacgate install` signs, is not urgent until its last 30 days.
  - alert: RbacgateCertificateExpiring
    expr: |
      rbacgate_certificate_expiry_timestamp_seconds{source!="self-signed"} - time()
        < clamp_max(0.085 * (rbacgate_certificate_expiry_timestamp_seconds - rbacgate_certificate_issued_timestamp_seconds), 30 * 86400)
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A gate's certificate has not been renewed.
      description: The {{ $labels.usage }} certificate of the gate at {{ $labels.instance }} expires in {{ $value | humanizeDuration }}. If it is from a file, replace it, or in a static pod run `rbacgate install` again. Otherwise the gate's log says what stops its renewal.

  - alert: RbacgateSelfSigned
    expr: rbacgate_certificate_expiry_timestamp_seconds{usage="serving", source="self-signed"}
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A gate still serves a self-signed certificate.
      description: Scrapers cannot verify the gate at {{ $labels.instance }}. `rbacgate check` gives the state of its certificate request.

  - alert: RbacgateReviewsFailing
    expr: |
      sum without (kind, result) (rate(rbacgate_reviews_total{result="error"}[5m]))
        / sum without (kind, result) (rate(rbacgate_reviews_total{result!="throttled"}[5m])) > 0.1
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A gate gets no answers from the API server.
      description: '{{ $value | humanizePercentage }} of the token and access reviews of the gate at {{ $labels.instance }} fail. Its log says whether the API server or its own RBAC is the cause.'

  # Quiet through a restart of the API server, yet well before our manifests' 15m of grace end.
  - alert: RbacgateServingOnGrace
    expr: sum without (kind, result) (rate(rbacgate_cache_lookups_total{result="grace"}[3m])) > 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A gate admits callers on old decisions.
      description: The gate at {{ $labels.instance }} cannot reach the API server. Scrapes through it fail once --outage-grace is over.

  - alert: RbacgateListenerDown
    expr: rbacgate_listener_up == 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A gate does not hold one of its ports.
      description: The gate at {{ $labels.instance }} does not serve {{ $labels.listener }}, which is down, absent, or not bound to loopback.

  # 499 is a caller that gave up waiting. A 401 or 403 for an allowed request is the upstream's.
  - alert: RbacgateUpstreamFailing
    expr: |
      sum without (route, decision, code) (rate(rbacgate_requests_total{decision="allowed", code=~"401|403|499|5.."}[5m]))
        / sum without (route, decision, code) (rate(rbacgate_requests_total{decision="allowed"}[5m])) > 0.5
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The upstream of a gate fails most requests.
      description: '{{ $value | humanizePercentage }} of the allowed requests for {{ $labels.listener }} at {{ $labels.instance }} fail. The upstream is down, hangs or refuses the gate; the gate''s log says which.'

  # Not `up == 0`: a Deployment that has no pod has no target.
  - alert: RbacgateIssuerDown
    expr: absent(rbacgate_signer_ready == 1 or rbacgate_approver_ready == 1)
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Neither a signer nor an approver is ready.
      description: It is down, not ready or not scraped. Running gates go on serving, but one that restarts gets no certificate. `rbacgate check` says more.

  - alert: RbacgateCAUnusable
    expr: rbacgate_signer_ca_state{state!="ready"} == 1
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The signer has no CA to sign with.
      description: The CA in the Secret rbacgate-ca is {{ $labels.state }}. The signer's log gives the fix.

  # No certificate ends after its CA, so within the last 30 days they get shorter.
  - alert: RbacgateCAExpiring
    expr: rbacgate_signer_ca_expiration_timestamp_seconds - time() < 30 * 86400
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The signer's CA is near its end.
      description: The CA expires in {{ $value | humanizeDuration }}, and every gate's certificate with it. Empty the Secret rbacgate-ca for a new one, or put another CA in it.

  # Two CAs were seen within a day, and the one that ends first has not expired.
  # The history is Prometheus's, so this also works when the signer has restarted.
  - alert: RbacgateCAReplaced
    expr: |
      (min by (cluster, job) (min_over_time(rbacgate_signer_ca_expiration_timestamp_seconds[1d])) > time())
        < max by (cluster, job) (max_over_time(rbacgate_signer_ca_expiration_timestamp_seconds[1d]))
    labels:
      severity: warning
    annotations:
      summary: The signer's CA was replaced before it expired.
      description: If nobody meant that, restore the Secret rbacgate-ca from its backup. Otherwise scrapers with a copy of the old CA lose each gate as it renews.

  # It lasts 60 days, and the signer replaces it after 30. With none, the metric is 0.
  - alert: RbacgateScraperCertificateStale
    expr: rbacgate_signer_scraper_certificate_expiration_timestamp_seconds - time() < 25 * 86400
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The scraper's certificate is missing, or has not been renewed.
      description: Scrapes fail once the Secret rbacgate-scraper-tls has no valid certificate. The signer's log gives the fix.

  # After a revocation such a gate cannot be scraped, and still admits the old certificate.
  - alert: RbacgateWatchFailing
    expr: last_over_time(rbacgate_signer_watch_up[1h]) == 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A gate cannot watch the signer's ConfigMap.
      description: The gate at {{ $labels.instance }} will not learn that a scraper's certificate is new or revoked, or that a CA is dropped. Its log says whether the API server or its own RBAC is the cause.

  - alert: RbacgateBundleStale
    expr: rbacgate_signer_stale_configmaps > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Some scrapers do not get the signer's CA.
      description: The signer cannot update {{ $value }} ConfigMaps named rbacgate-ca. Its log names them.

  - alert: RbacgateRequestsPending
    expr: rbacgate_signer_pending_requests > 0 or rbacgate_approver_pending_requests > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Gates wait for their certificates.
      description: The signer or approver holds {{ $value }} certificate requests until a setting, a Node or a Service changes. `rbacgate check` says what is missing.
