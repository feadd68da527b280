# Values for kube-prometheus-stack that leave the four components to rbacgate's
# ServiceMonitors, which verify TLS and do not send Prometheus's own token.
# Install those first; see docs/monitoring.md.
#
# Each component itself stays enabled, so the stack keeps its rules and
# dashboards. They match, since our monitors have the same job names.
kubeScheduler:
  serviceMonitor: {enabled: false}
kubeControllerManager:
  serviceMonitor: {enabled: false}
kubeEtcd:
  serviceMonitor: {enabled: false}
kubeProxy:
  serviceMonitor: {enabled: false}
