apiVersion: v1
kind: ServiceAccount
metadata: {name: grpc-client, namespace: web}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: web-echo}
rules:
- {nonResourceURLs: [/echo.Echo/Say], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: web-echo}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: web-echo}
subjects:
- {kind: ServiceAccount, name: grpc-client, namespace: web}
