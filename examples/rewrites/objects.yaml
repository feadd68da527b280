apiVersion: v1
kind: ConfigMap
metadata: {name: app-rewrites, namespace: web}
data:
  config.yaml: |
    authorization:
      rewrites:
        byQueryParameter:
          name: namespace
      resourceAttributes:
        apiGroup: metrics.k8s.io
        resource: pods
        namespace: "{{ .Value }}"
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: tenant, namespace: web}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pod-metrics, namespace: web}
rules:
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: pod-metrics, namespace: web}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pod-metrics}
subjects:
- {kind: ServiceAccount, name: tenant, namespace: web}
