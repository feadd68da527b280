# For a Prometheus in the cluster: scrapes the gates on the listed nodes with
# a token that may only read metrics, trusting only the signer's CA. Mount the
# Secret metrics and the ConfigMap rbacgate-ca that docs/monitoring.md makes.
global:
  scrape_interval: 30s

scrape_configs:
- job_name: kube-scheduler
  scheme: https
  authorization: &token
    credentials_file: /etc/prometheus/metrics/token
  tls_config: &tls
    ca_file: /etc/prometheus/rbacgate-ca/ca.crt
  static_configs:
  - targets: ['192.0.2.10:10259']

- job_name: kube-controller-manager
  scheme: https
  authorization: *token
  tls_config: *tls
  static_configs:
  - targets: ['192.0.2.10:10257']

- job_name: etcd
  scheme: https
  authorization: *token
  tls_config: *tls
  static_configs:
  - targets: ['192.0.2.10:2381']
