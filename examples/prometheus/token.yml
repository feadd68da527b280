# For a Prometheus in the cluster: scrapes the gates on the listed nodes with
# its pod's token, trusting only the cluster CA.
global:
  scrape_interval: 30s

scrape_configs:
- job_name: kube-scheduler
  scheme: https
  authorization: &token
    credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token
  tls_config: &tls
    ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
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
