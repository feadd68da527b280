# Lets Prometheus read /metrics through any gate.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: prometheus-control-plane
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: prometheus-control-plane
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: prometheus-control-plane
subjects:
# For token.yml: an account that may do nothing else, since gates receive its token.
- kind: ServiceAccount
  name: metrics
  namespace: monitoring
# For client-certificate.yml: the certificate's common name.
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: prometheus
