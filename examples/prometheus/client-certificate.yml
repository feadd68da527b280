# For a Prometheus outside the cluster: scrapes the gates on the listed nodes
# with a client certificate, trusting only the signer's CA.
global:
  scrape_interval: 30s

scrape_configs:
- job_name: kube-scheduler
  scheme: https
  tls_config: &tls
    ca_file: /etc/prometheus/kubernetes/ca.crt
    cert_file: /etc/prometheus/kubernetes/tls.crt
    key_file: /etc/prometheus/kubernetes/tls.key
  static_configs:
  - targets: ['192.0.2.10:10259']

- job_name: kube-controller-manager
  scheme: https
  tls_config: *tls
  static_configs:
  - targets: ['192.0.2.10:10257']

- job_name: etcd
  scheme: https
  tls_config: *tls
  static_configs:
  - targets: ['192.0.2.10:2381']
