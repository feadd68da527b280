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
  # One hour, and new.
  - {series: 'rbacgate_certificate_expiry_timestamp_seconds{instance="short", usage="serving", source="csr"}', values: 3600x20}
  - {series: 'rbacgate_certificate_issued_timestamp_seconds{instance="short", usage="serving", source="csr"}', values: 0x20}
  - {series: 'rbacgate_certificate_expiry_timestamp_seconds{instance="waiting", usage="serving", source="self-signed"}', values: 315360000x20}
  - {series: 'rbacgate_certificate_expiry_timestamp_seconds{instance="started", usage="serving", source="self-signed"}', values: 315360000 stale}
  - {series: 'rbacgate_approver_pending_requests{instance="held"}', values: 2x20}
  - {series: 'rbacgate_approver_pending_requests{instance="busy"}', values: 9x9 0 9x9}
  alert_rule_test:
  - alertname: RbacgateCertificateExpiring
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, instance: stuck, usage: client, source: csr}
      exp_annotations:
        summary: A gate's certificate has not been renewed.
        description: The client certificate of the gate at stuck expires in 2d 0h 0m 0s. The gate's log says what stops its renewal.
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
        description: The approver holds 2 certificate requests until a setting or a Node changes. `rbacgate check` says what is missing.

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
