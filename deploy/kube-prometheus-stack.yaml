# Values for kube-prometheus-stack 88 that scrape all four components through
# their gates, with TLS verified against the cluster CA. Version 90 changed
# these keys; docs/monitoring.md has a way that does not depend on them.
kubeScheduler:
  serviceMonitor:
    https: true
    insecureSkipVerify: false
kubeControllerManager:
  serviceMonitor:
    https: true
    insecureSkipVerify: false
kubeEtcd:
  serviceMonitor:
    scheme: https
    insecureSkipVerify: false
    caFile: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
kubeProxy:
  serviceMonitor:
    https: true
