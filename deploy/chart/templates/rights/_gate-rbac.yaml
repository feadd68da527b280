{{- define "rbacgate.gateRules" -}}
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [create, get, watch]
{{- if include "rbacgate.own" . }}
# This grants nothing. It tells the admission policy rbacgate-sidecar whom to limit.
- apiGroups: [rbacgate.internal]
  resources: [signers]
  resourceNames: [rbacgate.internal/serving]
  verbs: [request]
# The signer's CA, and its list of the scraper's certificates. Both are public.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [rbacgate-ca]
  verbs: [get, list, watch]
{{- end }}
{{- end -}}

{{- $own := include "rbacgate.own" . }}
{{- $accounts := include "rbacgate.accounts" . | fromYaml }}
# What a gate in front of the control plane may do: ask about its callers, request
# its certificates, and read the metrics of components that authorize again.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-gate
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
{{ include "rbacgate.gateRules" . }}
- nonResourceURLs: [/metrics, /metrics/resources, /metrics/slis]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-gate
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-gate
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: rbacgate:nodes
{{- if $own }}
---
# Bind this, cluster-wide, to the account of any pod whose gate has --service-name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-sidecar
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
{{ include "rbacgate.gateRules" . }}
{{- /* A worker's gate has the role of such a pod, so it may not read metrics. */}}
{{- range $nodes, $account := $accounts }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $account }}
  labels:
    {{- include "rbacgate.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ ternary "rbacgate-sidecar" "rbacgate-gate" (eq $nodes "workers") }}
subjects:
- kind: ServiceAccount
  name: {{ $account }}
  namespace: {{ toJson $.Release.Namespace }}
{{- end }}
{{- else }}
---
# What a gate may do before it has its client certificate: ask for it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-bootstrap
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [create, get, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-bootstrap
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-bootstrap
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:bootstrappers:rbacgate
{{- if .Values.daemonSets.enabled }}
- kind: ServiceAccount
  name: rbacgate
  namespace: {{ toJson .Release.Namespace }}
{{- end }}
{{- end }}
