# Apply this or podmonitor.yaml. It lies beside rbacgate's own monitors, since a monitor can name
# only its own namespace's Secret, and that key must not be copied to the applications'.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: web, namespace: monitoring}
spec:
  namespaceSelector:
    matchNames: [shop]
  selector:
    matchLabels: {app: web}
  endpoints:
  - port: https
    scheme: https
    tlsConfig:
      # Prometheus connects to each pod's IP, and the certificate names the Service.
      serverName: web.shop.svc
      ca: {configMap: {name: rbacgate-ca, key: ca.crt}}
      cert: {secret: {name: rbacgate-scraper-tls, key: tls.crt}}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
