apiVersion: v1
kind: ServiceAccount
metadata: {name: client, namespace: web}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: web-client}
rules:
- {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: web-client}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: web-client}
subjects:
- {kind: ServiceAccount, name: client, namespace: web}
