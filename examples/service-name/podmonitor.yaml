# In place of servicemonitor.yaml. The pods still need their Service, whose name the certificate has.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: web, namespace: monitoring}
spec:
  namespaceSelector:
    matchNames: [shop]
  selector:
    matchLabels: {app: web}
  podMetricsEndpoints:
  - port: https
    scheme: https
    tlsConfig:
      serverName: web.shop.svc
      ca: {configMap: {name: rbacgate-ca, key: ca.crt}}
      cert: {secret: {name: rbacgate-scraper-tls, key: tls.crt}}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
