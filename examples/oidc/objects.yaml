apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: web-reports}
rules:
- {nonResourceURLs: [/reports/*], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: web-reports}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: web-reports}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: sso-analysts}
