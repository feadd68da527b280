# Authority own: ServiceMonitors and alerts for own-ca.yaml. Needs the Prometheus operator.
# Rendered from deploy/chart by deploy/render.sh. Change the chart, not this file.
---
# What Prometheus needs to find our targets. kube-prometheus's may look in only three namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbacgate-discovery
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- apiGroups: [""]
  resources: [services, endpoints, pods]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
---
apiVersion: v1
kind: Service
metadata:
  name: rbacgate-etcd
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: "etcd"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: gate
    app.kubernetes.io/name: rbacgate
    rbacgate/nodes: control-plane
  ports:
  - name: https
    port: 2381
    targetPort: 2381
---
apiVersion: v1
kind: Service
metadata:
  name: rbacgate-kube-controller-manager
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: "kube-controller-manager"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: gate
    app.kubernetes.io/name: rbacgate
    rbacgate/nodes: control-plane
  ports:
  - name: https
    port: 10257
    targetPort: 10257
---
apiVersion: v1
kind: Service
metadata:
  name: rbacgate-kube-proxy
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: "kube-proxy"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: gate
    app.kubernetes.io/name: rbacgate
  ports:
  - name: https
    port: 10249
    targetPort: 10249
---
apiVersion: v1
kind: Service
metadata:
  name: rbacgate-kube-scheduler
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: "kube-scheduler"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: gate
    app.kubernetes.io/name: rbacgate
    rbacgate/nodes: control-plane
  ports:
  - name: https
    port: 10259
    targetPort: 10259
---
apiVersion: v1
kind: Service
metadata:
  name: rbacgate
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: "gate"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: gate
    app.kubernetes.io/name: rbacgate
  ports:
  - name: https
    port: 6481
    targetPort: 6481
---
apiVersion: v1
kind: Service
metadata:
  name: rbacgate-signer
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: "signer"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: signer
    app.kubernetes.io/name: rbacgate
  ports:
  - name: http
    port: 8080
    targetPort: 8080
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbacgate-etcd
  namespace: "rbacgate-system"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  namespaceSelector:
    matchNames: ["rbacgate-system"]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: ["etcd"]}
  endpoints:
  - path: "/metrics"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "kube-etcd"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbacgate-kube-controller-manager
  namespace: "rbacgate-system"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  namespaceSelector:
    matchNames: ["rbacgate-system"]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: ["kube-controller-manager"]}
  endpoints:
  - path: "/metrics"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "kube-controller-manager"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbacgate-kube-proxy
  namespace: "rbacgate-system"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  namespaceSelector:
    matchNames: ["rbacgate-system"]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: ["kube-proxy"]}
  endpoints:
  - path: "/metrics"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "kube-proxy"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbacgate-kube-scheduler
  namespace: "rbacgate-system"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  namespaceSelector:
    matchNames: ["rbacgate-system"]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: ["kube-scheduler"]}
  endpoints:
  - path: "/metrics"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "kube-scheduler"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbacgate
  namespace: "rbacgate-system"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  namespaceSelector:
    matchNames: ["rbacgate-system"]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: ["gate"]}
  endpoints:
  - path: "/metrics"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "rbacgate"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbacgate-signer
  namespace: "rbacgate-system"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  namespaceSelector:
    matchNames: ["rbacgate-system"]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: ["signer"]}
  endpoints:
  - path: "/metrics"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "rbacgate-signer"}
    port: http
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: rbacgate
  namespace: "rbacgate-system"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  groups:
  - name: rbacgate
    rules:
    - alert: RbacgateDown
      annotations:
        description: The gate at {{ $labels.instance }} is down, has no trusted certificate,
          or refuses Prometheus. `rbacgate check` says which.
        summary: A gate cannot be scraped.
      expr: up{job="rbacgate"} == 0
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateNotScraped
      annotations:
        description: Prometheus does not select the monitors, or may not list endpoints
          in rbacgate's namespace (see monitoring.readers). Or the monitors were dropped
          while their CA or certificate was empty; change a label on them.
        summary: Prometheus has no gate among its targets.
      expr: absent(up{job="rbacgate"})
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateCertificateExpiring
      annotations:
        description: The {{ $labels.usage }} certificate of the gate at {{ $labels.instance
          }} expires in {{ $value | humanizeDuration }}. If it is from a file, replace
          it, or in a static pod run `rbacgate install` again. Otherwise the gate's
          log says what stops its renewal.
        summary: A gate's certificate has not been renewed.
      expr: |
        rbacgate_certificate_expiry_timestamp_seconds{source!="self-signed"} - time()
          < clamp_max(0.085 * (rbacgate_certificate_expiry_timestamp_seconds - rbacgate_certificate_issued_timestamp_seconds), 30 * 86400)
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateSelfSigned
      annotations:
        description: Scrapers cannot verify the gate at {{ $labels.instance }}. `rbacgate
          check` gives the state of its certificate request.
        summary: A gate still serves a self-signed certificate.
      expr: rbacgate_certificate_expiry_timestamp_seconds{usage="serving", source="self-signed"}
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateReviewsFailing
      annotations:
        description: '{{ $value | humanizePercentage }} of the token and access reviews
          of the gate at {{ $labels.instance }} fail. Its log says whether the API server
          or its own RBAC is the cause.'
        summary: A gate gets no answers from the API server.
      expr: |
        sum without (kind, result) (rate(rbacgate_reviews_total{result="error"}[5m]))
          / sum without (kind, result) (rate(rbacgate_reviews_total{result!="throttled"}[5m])) > 0.1
      for: 10m
      labels:
        severity: warning
    - alert: RbacgateServingOnGrace
      annotations:
        description: The gate at {{ $labels.instance }} cannot reach the API server.
          Scrapes through it fail once --outage-grace is over.
        summary: A gate admits callers on old decisions.
      expr: sum without (kind, result) (rate(rbacgate_cache_lookups_total{result="grace"}[3m]))
        > 0
      for: 5m
      labels:
        severity: warning
    - alert: RbacgateListenerDown
      annotations:
        description: The gate at {{ $labels.instance }} does not serve {{ $labels.listener
          }}, which is down, absent, or not bound to loopback.
        summary: A gate does not hold one of its ports.
      expr: rbacgate_listener_up == 0
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateUpstreamFailing
      annotations:
        description: '{{ $value | humanizePercentage }} of the allowed requests for
          {{ $labels.listener }} at {{ $labels.instance }} fail. The upstream is down,
          hangs or refuses the gate; the gate''s log says which.'
        summary: The upstream of a gate fails most requests.
      expr: |
        sum without (route, decision, code) (rate(rbacgate_requests_total{decision="allowed", code=~"401|403|499|5.."}[5m]))
          / sum without (route, decision, code) (rate(rbacgate_requests_total{decision="allowed"}[5m])) > 0.5
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateIssuerDown
      annotations:
        description: It is down, not ready or not scraped. Running gates go on serving,
          but one that restarts gets no certificate. `rbacgate check` says more.
        summary: Neither a signer nor an approver is ready.
      expr: absent(rbacgate_signer_ready == 1 or rbacgate_approver_ready == 1)
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateCAUnusable
      annotations:
        description: The CA in the Secret rbacgate-ca is {{ $labels.state }}. The signer's
          log gives the fix.
        summary: The signer has no CA to sign with.
      expr: rbacgate_signer_ca_state{state!="ready"} == 1
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateCAExpiring
      annotations:
        description: The CA expires in {{ $value | humanizeDuration }}, and every gate's
          certificate with it. Empty the Secret rbacgate-ca for a new one, or put another
          CA in it.
        summary: The signer's CA is near its end.
      expr: rbacgate_signer_ca_expiration_timestamp_seconds - time() < 30 * 86400
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateCAReplaced
      annotations:
        description: If nobody meant that, restore the Secret rbacgate-ca from its backup.
          Otherwise scrapers with a copy of the old CA lose each gate as it renews.
        summary: The signer's CA was replaced before it expired.
      expr: |
        (min by (cluster, job) (min_over_time(rbacgate_signer_ca_expiration_timestamp_seconds[1d])) > time())
          < max by (cluster, job) (max_over_time(rbacgate_signer_ca_expiration_timestamp_seconds[1d]))
      labels:
        severity: warning
    - alert: RbacgateScraperCertificateStale
      annotations:
        description: Scrapes fail once the Secret rbacgate-scraper-tls has no valid
          certificate. The signer's log gives the fix.
        summary: The scraper's certificate is missing, or has not been renewed.
      expr: rbacgate_signer_scraper_certificate_expiration_timestamp_seconds - time()
        < 25 * 86400
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateWatchFailing
      annotations:
        description: The gate at {{ $labels.instance }} will not learn that a scraper's
          certificate is new or revoked, or that a CA is dropped. Its log says whether
          the API server or its own RBAC is the cause.
        summary: A gate cannot watch the signer's ConfigMap.
      expr: last_over_time(rbacgate_signer_watch_up[1h]) == 0
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateBundleStale
      annotations:
        description: The signer cannot update {{ $value }} ConfigMaps named rbacgate-ca.
          Its log names them.
        summary: Some scrapers do not get the signer's CA.
      expr: rbacgate_signer_stale_configmaps > 0
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateRequestsPending
      annotations:
        description: The signer or approver holds {{ $value }} certificate requests
          until a setting, a Node or a Service changes. `rbacgate check` says what is
          missing.
        summary: Gates wait for their certificates.
      expr: rbacgate_signer_pending_requests > 0 or rbacgate_approver_pending_requests
        > 0
      for: 15m
      labels:
        severity: warning
