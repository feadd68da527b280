{{- $byPath := dict "nonResourceURLs" (list "/metrics" "/metrics/resources" "/metrics/slis") "verbs" (list "get") }}
{{- $byComponent := dict "apiGroups" (list "rbacgate.internal") "resources" (list "components/metrics") "verbs" (list "get") -}}
# Bind this to your scraper. It opens every gate, whether that authorizes by path or by component.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-metrics-reader
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
{{ list $byPath $byComponent | toYaml }}
---
# Only the form that this release's gates ask for.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-scraper
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
{{ ternary $byComponent $byPath (eq .Values.authorizeBy "component") | list | toYaml }}
---
# A gate receives its callers' tokens, so scrape as an account that may do nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rbacgate-scraper
  namespace: {{ include "rbacgate.monitoringNamespace" . | toJson }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: scraper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-scraper
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-scraper
subjects:
- kind: ServiceAccount
  name: rbacgate-scraper
  namespace: {{ include "rbacgate.monitoringNamespace" . | toJson }}
{{- if include "rbacgate.own" . }}
# Whoever has the scraper's certificate. Only a sidecar's gate asks about it.
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: rbacgate:scraper
{{- end }}
{{- with .Values.monitoring.readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-readers
  labels:
    {{- include "rbacgate.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-metrics-reader
subjects:
{{- range . }}
- kind: ServiceAccount
  name: {{ toJson .name }}
  namespace: {{ toJson .namespace }}
{{- end }}
{{- end }}
