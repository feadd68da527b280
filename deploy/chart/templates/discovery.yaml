{{- $monitoring := .Values.monitoring }}
{{- if or $monitoring.readers $monitoring.services.enabled $monitoring.serviceMonitors.enabled }}
# What Prometheus needs to find our targets. kube-prometheus's may look in only three namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbacgate-discovery
  namespace: {{ toJson .Release.Namespace }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [services, endpoints, pods]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- end }}
{{- with $monitoring.readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbacgate-discovery
  namespace: {{ toJson $.Release.Namespace }}
  labels:
    {{- include "rbacgate.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rbacgate-discovery
subjects:
{{- range . }}
- kind: ServiceAccount
  name: {{ toJson .name }}
  namespace: {{ toJson .namespace }}
{{- end }}
{{- end }}
