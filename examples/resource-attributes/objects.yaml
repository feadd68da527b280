apiVersion: v1
kind: ConfigMap
metadata: {name: app-resource, namespace: web}
data:
  config.yaml: |
    authorization:
      resourceAttributes:
        namespace: web
        apiVersion: v1
        resource: services
        subresource: metrics
        name: app
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: reader, namespace: web}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: app-reader, namespace: web}
rules:
- {apiGroups: [""], resources: [services/metrics], resourceNames: [app], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: app-reader, namespace: web}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: app-reader}
subjects:
- {kind: ServiceAccount, name: reader, namespace: web}
