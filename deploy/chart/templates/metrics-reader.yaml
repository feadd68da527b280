# Bind this to your scraper.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-metrics-reader
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
- nonResourceURLs: [/metrics, /metrics/resources, /metrics/slis]
  verbs: [get]
