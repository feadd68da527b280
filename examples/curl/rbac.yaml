# A service account that may read /metrics through any gate, and do nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: metrics-client
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: metrics-client
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: metrics-client
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: metrics-client
subjects:
- kind: ServiceAccount
  name: metrics-client
  namespace: default
