# For `promtool test rules`. Each case has one gate that must alert, beside others that must not.
rule_files: [../../../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
- name: a gate that cannot be scraped
  interval: 1m
  input_series:
  - {series: 'up{job="rbacgate", instance="down"}', values: 0x20}
  - {series: 'up{job="rbacgate", instance="restarted"}', values: 0x5 1x14}
  - {series: 'up{job="other", instance="down"}', values: 0x20}
  alert_rule_test:
  - {alertname: RbacgateDown, eval_time: 14m}
  - alertname: RbacgateDown
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, job: rbacgate, instance: down}
      exp_annotations:
        summary: A gate cannot be scraped.
        description: The gate at down is down, has no trusted certificate, or refuses Prometheus. `rbacgate check` says which.
  - {alertname: RbacgateNotScraped, eval_time: 20m}

- name: monitors that give no targets
  interval: 1m
  input_series:
  - {series: 'up{job="rbacgate-signer", instance="signer"}', values: 1x20}
  alert_rule_test:
  - {alertname: RbacgateNotScraped, eval_time: 14m}
  - alertname: RbacgateNotScraped
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, job: rbacgate}
      exp_annotations:
        summary: Prometheus has no gate among its targets.
        description: Prometheus does not select the monitors, or may not list endpoints in rbacgate's namespace (see monitoring.readers). Or the monitors were dropped while their CA or certificate was empty; change a label on them.

- name: the scraper's certificate
  interval: 1m
  input_series:
  # With 24 days left, with 30, with none at all, and just after a start.
  - {series: 'rbacgate_signer_scraper_certificate_expiration_timestamp_seconds{instance="stuck"}', values: 2073600x20}
  - {series: 'rbacgate_signer_scraper_certificate_expiration_timestamp_seconds{instance="due"}', values: 2592000x20}
  - {series: 'rbacgate_signer_scraper_certificate_expiration_timestamp_seconds{instance="none"}', values: 0x20}
  - {series: 'rbacgate_signer_scraper_certificate_expiration_timestamp_seconds{instance="started"}', values: 0 5184000x19}
  - {series: 'rbacgate_signer_watch_up{instance="forbidden"}', values: 0x20}
  - {series: 'rbacgate_signer_watch_up{instance="blip"}', values: 0x4 1x15}
  alert_rule_test:
  - {alertname: RbacgateScraperCertificateStale, eval_time: 14m}
  - alertname: RbacgateScraperCertificateStale
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, instance: stuck}
      exp_annotations: &stale
        summary: The scraper's certificate is missing, or has not been renewed.
        description: Scrapes fail once the Secret rbacgate-scraper-tls has no valid certificate. The signer's log gives the fix.
    - exp_labels: {severity: warning, instance: none}
      exp_annotations: *stale
  - {alertname: RbacgateWatchFailing, eval_time: 14m}
  - alertname: RbacgateWatchFailing
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, instance: forbidden}
      exp_annotations:
        summary: A gate cannot watch the signer's ConfigMap.
        description: The gate at forbidden will not learn that a scraper's certificate is new or revoked, or that a CA is dropped. Its log says whether the API server or its own RBAC is the cause.

- name: a gate that is cut off, and refuses the certificate that follows a revocation
  interval: 1m
  input_series:
  - {series: 'rbacgate_signer_watch_up{instance="cut-off"}', values: 1 0x4 stale}
  - {series: 'rbacgate_signer_watch_up{instance="deleted"}', values: 0x4 1 stale}
  alert_rule_test:
  - alertname: RbacgateWatchFailing
    eval_time: 60m
    exp_alerts:
    - exp_labels: {severity: warning, instance: cut-off}
      exp_annotations:
        summary: A gate cannot watch the signer's ConfigMap.
        description: The gate at cut-off will not learn that a scraper's certificate is new or revoked, or that a CA is dropped. Its log says whether the API server or its own RBAC is the cause.
  - {alertname: RbacgateWatchFailing, eval_time: 70m}

# Time starts at 0, and a day is 86400.
- name: certificates
  interval: 1m
  input_series:
  # 30 days, with 2 left.
  - {series: 'rbacgate_certificate_expiry_timestamp_seconds{instance="stuck", usage="client", source="csr"}', values: 173700x20}
  - {series: 'rbacgate_certificate_issued_timestamp_seconds{instance="stuck", usage="client", source="csr"}', values: -2418300x20}
  # 30 days, with 3 left: the last moment at which a healthy gate renews.
  - {series: 'rbacgate_certificate_expiry_timestamp_seconds{instance="due", usage="serving", source="csr"}', values: 259200x20}
  - {series: 'rbacgate_certificate_issued_timestamp_seconds{instance="due", usage="serving", source="csr"}', values: -2332800x20}
  # 10 years, with 60 days left.
  - {series: 'rbacgate_certificate_expiry_timestamp_seconds{instance="long", usage="serving", source="file"}', values: 5184000x20}
  - {series: 'rbacgate_certificate_issued_timestamp_seconds{instance="long", usage="serving", source="file"}', values: -310176000x20}
  # One year, with just under 30 days left.
  - {series: 'rbacgate_certificate_expiry_timestamp_seconds{instance="static", usage="client", source="file"}', values: 2589300x20}
  - {series: 'rbacgate_certificate_issued_timestamp_seconds{instance="static", usage="client", source="file"}', values: -28946700x20}
  # One hour, and new.
  - {series: 'rbacgate_certificate_expiry_timestamp_seconds{instance="short", usage="serving", source="csr"}', values: 3600x20}
  - {series: 'rbacgate_certificate_issued_timestamp_seconds{instance="short", usage="serving", source="csr"}', values: 0x20}
  - {series: 'rbacgate_certificate_expiry_timestamp_seconds{instance="waiting", usage="serving", source="self-signed"}', values: 315360000x20}
  - {series: 'rbacgate_certificate_expiry_timestamp_seconds{instance="started", usage="serving", source="self-signed"}', values: 315360000 stale}
  - {series: 'rbacgate_approver_pending_requests{instance="held"}', values: 2x20}
  - {series: 'rbacgate_signer_pending_requests{instance="no-service"}', values: 1x20}
  - {series: 'rbacgate_approver_pending_requests{instance="busy"}', values: 9x9 0 9x9}
  alert_rule_test:
  - alertname: RbacgateCertificateExpiring
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, instance: stuck, usage: client, source: csr}
      exp_annotations:
        summary: A gate's certificate has not been renewed.
        description: The client certificate of the gate at stuck expires in 2d 0h 0m 0s. If it is from a file, replace it, or in a static pod run `rbacgate install` again. Otherwise the gate's log says what stops its renewal.
    - exp_labels: {severity: warning, instance: static, usage: client, source: file}
      exp_annotations:
        summary: A gate's certificate has not been renewed.
        description: The client certificate of the gate at static expires in 29d 23h 0m 0s. If it is from a file, replace it, or in a static pod run `rbacgate install` again. Otherwise the gate's log says what stops its renewal.
  - {alertname: RbacgateSelfSigned, eval_time: 14m}
  - alertname: RbacgateSelfSigned
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, instance: waiting, usage: serving, source: self-signed}
      exp_annotations:
        summary: A gate still serves a self-signed certificate.
        description: Scrapers cannot verify the gate at waiting. `rbacgate check` gives the state of its certificate request.
  - alertname: RbacgateRequestsPending
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, instance: held}
      exp_annotations:
        summary: Gates wait for their certificates.
        description: The signer or approver holds 2 certificate requests until a setting, a Node or a Service changes. `rbacgate check` says what is missing.
    - exp_labels: {severity: warning, instance: no-service}
      exp_annotations:
        summary: Gates wait for their certificates.
        description: The signer or approver holds 1 certificate requests until a setting, a Node or a Service changes. `rbacgate check` says what is missing.

- name: an outage of the API server
  interval: 1m
  input_series:
  - {series: 'rbacgate_reviews_total{instance="cut-off", kind="token", result="error"}', values: 0+1x20}
  - {series: 'rbacgate_reviews_total{instance="cut-off", kind="access", result="allowed"}', values: 0+1x20}
  # A flood of junk tokens must not hide the errors.
  - {series: 'rbacgate_reviews_total{instance="cut-off", kind="token", result="throttled"}', values: 0+1000x20}
  - {series: 'rbacgate_cache_lookups_total{instance="cut-off", kind="token", result="grace"}', values: 0+2x20}
  # The API server restarted, for two minutes.
  - {series: 'rbacgate_reviews_total{instance="blip", kind="token", result="error"}', values: 0 2 4x18}
  - {series: 'rbacgate_reviews_total{instance="blip", kind="token", result="allowed"}', values: 0 0 0+1x18}
  - {series: 'rbacgate_cache_lookups_total{instance="blip", kind="token", result="grace"}', values: 0 2 4x18}
  - {series: 'rbacgate_cache_lookups_total{instance="blip", kind="token", result="hit"}', values: 0+2x20}
  - {series: 'rbacgate_reviews_total{instance="idle", kind="token", result="error"}', values: 0x20}
  - {series: 'rbacgate_reviews_total{instance="strict", kind="access", result="denied"}', values: 0+9x20}
  alert_rule_test:
  - {alertname: RbacgateServingOnGrace, eval_time: 5m}
  - alertname: RbacgateServingOnGrace
    eval_time: 6m
    exp_alerts:
    - exp_labels: {severity: warning, instance: cut-off}
      exp_annotations:
        summary: A gate admits callers on old decisions.
        description: The gate at cut-off cannot reach the API server. Scrapes through it fail once --outage-grace is over.
  - {alertname: RbacgateReviewsFailing, eval_time: 10m}
  - alertname: RbacgateReviewsFailing
    eval_time: 11m
    exp_alerts:
    - exp_labels: {severity: warning, instance: cut-off}
      exp_annotations:
        summary: A gate gets no answers from the API server.
        description: 50% of the token and access reviews of the gate at cut-off fail. Its log says whether the API server or its own RBAC is the cause.

- name: a component that is not on loopback
  interval: 1m
  input_series:
  - {series: 'rbacgate_listener_up{instance="node", listener="kube-proxy"}', values: 0x20}
  - {series: 'rbacgate_listener_up{instance="node", listener="etcd"}', values: 0x4 1x15}
  alert_rule_test:
  - alertname: RbacgateListenerDown
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, instance: node, listener: kube-proxy}
      exp_annotations:
        summary: A gate does not hold one of its ports.
        description: The gate at node does not serve kube-proxy, which is down, absent, or not bound to loopback.

- name: upstreams
  interval: 1m
  input_series:
  - {series: 'rbacgate_requests_total{instance="node", listener="etcd", route="/metrics", decision="allowed", code="502"}', values: 0+2x20}
  - {series: 'rbacgate_requests_total{instance="node", listener="etcd", route="/metrics", decision="allowed", code="499"}', values: 0+1x20}
  - {series: 'rbacgate_requests_total{instance="node", listener="etcd", route="/metrics", decision="allowed", code="200"}', values: 0+1x20}
  # Neither probes nor another listener's successes hide them.
  - {series: 'rbacgate_requests_total{instance="node", listener="etcd", route="/livez", decision="probe", code="200"}', values: 0+99x20}
  - {series: 'rbacgate_requests_total{instance="node", listener="kube-proxy", route="/metrics", decision="allowed", code="200"}', values: 0+9x20}
  # The gate's own refusals are not the upstream's.
  - {series: 'rbacgate_requests_total{instance="node", listener="kube-proxy", route="/metrics", decision="denied", code="403"}', values: 0+99x20}
  - {series: 'rbacgate_requests_total{instance="node", listener="kube-proxy", route="/metrics", decision="undecided", code="503"}', values: 0+99x20}
  # A restart of two minutes.
  - {series: 'rbacgate_requests_total{instance="blip", listener="etcd", route="/metrics", decision="allowed", code="502"}', values: 0 4 8x18}
  - {series: 'rbacgate_requests_total{instance="blip", listener="etcd", route="/metrics", decision="allowed", code="200"}', values: 0 0 0+4x18}
  alert_rule_test:
  - {alertname: RbacgateUpstreamFailing, eval_time: 15m}
  - alertname: RbacgateUpstreamFailing
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: warning, instance: node, listener: etcd}
      exp_annotations:
        summary: The upstream of a gate fails most requests.
        description: 75% of the allowed requests for etcd at node fail. The upstream is down, hangs or refuses the gate; the gate's log says which.

- name: a signer that loses one replica, then its last pod
  interval: 1m
  input_series:
  - {series: 'rbacgate_signer_ready{instance="a"}', values: 0x19 stale}
  - {series: 'rbacgate_signer_ready{instance="b"}', values: 1x19 stale}
  alert_rule_test:
  - {alertname: RbacgateIssuerDown, eval_time: 19m}
  - {alertname: RbacgateIssuerDown, eval_time: 34m}
  - alertname: RbacgateIssuerDown
    eval_time: 35m
    exp_alerts: &issuerDown
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: Neither a signer nor an approver is ready.
        description: It is down, not ready or not scraped. Running gates go on serving, but one that restarts gets no certificate. `rbacgate check` says more.

- name: an approver that runs, and stops being ready
  interval: 1m
  input_series:
  - {series: 'rbacgate_approver_ready{instance="a"}', values: 1x19 0x20}
  alert_rule_test:
  - {alertname: RbacgateIssuerDown, eval_time: 19m}
  - {alertname: RbacgateIssuerDown, eval_time: 35m, exp_alerts: *issuerDown}

- name: the signer's CA
  interval: 1m
  input_series:
  - {series: 'rbacgate_signer_ca_expiration_timestamp_seconds{instance="ending"}', values: 864900x20}
  - {series: 'rbacgate_signer_ca_expiration_timestamp_seconds{instance="well"}', values: 2678400x20}
  - {series: 'rbacgate_signer_ca_state{instance="broken", state="ready"}', values: 0x20}
  - {series: 'rbacgate_signer_ca_state{instance="broken", state="damaged"}', values: 1x20}
  - {series: 'rbacgate_signer_ca_state{instance="well", state="ready"}', values: 1x20}
  - {series: 'rbacgate_signer_ca_state{instance="well", state="damaged"}', values: 0x20}
  - {series: 'rbacgate_signer_stale_configmaps{instance="refused"}', values: 2x20}
  - {series: 'rbacgate_signer_stale_configmaps{instance="well"}', values: 9 0x19}
  alert_rule_test:
  - alertname: RbacgateCAExpiring
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, instance: ending}
      exp_annotations:
        summary: The signer's CA is near its end.
        description: The CA expires in 10d 0h 0m 0s, and every gate's certificate with it. Empty the Secret rbacgate-ca for a new one, or put another CA in it.
  - alertname: RbacgateCAUnusable
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, instance: broken, state: damaged}
      exp_annotations:
        summary: The signer has no CA to sign with.
        description: The CA in the Secret rbacgate-ca is damaged. The signer's log gives the fix.
  - alertname: RbacgateBundleStale
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, instance: refused}
      exp_annotations:
        summary: Some scrapers do not get the signer's CA.
        description: The signer cannot update 2 ConfigMaps named rbacgate-ca. Its log names them.

- name: a CA that is replaced
  interval: 1h
  input_series:
  - {series: 'rbacgate_signer_ca_expiration_timestamp_seconds{job="restarted", pod="a"}', values: 9000000 stale}
  - {series: 'rbacgate_signer_ca_expiration_timestamp_seconds{job="restarted", pod="b"}', values: _ 9003600x30}
  - {series: 'rbacgate_signer_ca_expiration_timestamp_seconds{job="replicas", pod="a"}', values: 9000000x30}
  - {series: 'rbacgate_signer_ca_expiration_timestamp_seconds{job="replicas", pod="b"}', values: 9000000x30}
  - {series: 'rbacgate_signer_ca_expiration_timestamp_seconds{job="expired", pod="a"}', values: 60 9000000x30}
  alert_rule_test:
  - alertname: RbacgateCAReplaced
    eval_time: 1h
    exp_alerts:
    - exp_labels: {severity: warning, job: restarted}
      exp_annotations:
        summary: The signer's CA was replaced before it expired.
        description: If nobody meant that, restore the Secret rbacgate-ca from its backup. Otherwise scrapers with a copy of the old CA lose each gate as it renews.
  - {alertname: RbacgateCAReplaced, eval_time: 25h}
