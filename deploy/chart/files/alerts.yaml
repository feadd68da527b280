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

  # A gate renews by 90% of a certificate's life. One that lasts years is not
  # urgent until its last 30 days.
  - alert: RbacgateCertificateExpiring
    expr: |
      rbacgate_certificate_expiry_timestamp_seconds{source!="self-signed"} - time()
        < clamp_max(0.08 * (rbacgate_certificate_expiry_timestamp_seconds - rbacgate_certificate_issued_timestamp_seconds), 30 * 86400)
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A gate's certificate has not been renewed.
      description: The {{ $labels.usage }} certificate of the gate at {{ $labels.instance }} expires in {{ $value | humanizeDuration }}. The gate's log says what stops its renewal.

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

  - alert: RbacgateRequestsPending
    expr: rbacgate_approver_pending_requests > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Gates wait for their certificates.
      description: The approver holds {{ $value }} certificate requests until a setting or a Node changes. `rbacgate check` says what is missing.
