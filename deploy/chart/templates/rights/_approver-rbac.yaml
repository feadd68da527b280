{{- if eq (include "rbacgate.issuer" .) "approver" }}
# Approving for the client signer is as strong as cluster-admin. The admission
# policy rbacgate-approver narrows it to requests that gates made.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-approver
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [get, list, watch]
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests/approval]
  verbs: [patch]
- apiGroups: [certificates.k8s.io]
  resources: [signers]
  resourceNames:
  {{- range uniq (list .Values.certificates.clientSignerName .Values.certificates.servingSignerName) }}
  - {{ required "certificates.clientSignerName and certificates.servingSignerName must not be empty" . | quote }}
  {{- end }}
  verbs: [approve]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [networking.k8s.io]
  resources: [servicecidrs]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-approver
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-approver
subjects:
- kind: ServiceAccount
  name: rbacgate-approver
  namespace: {{ toJson .Release.Namespace }}
---
# The API server's own addresses, and Events about objects with no namespace,
# are both kept in "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbacgate-approver
  namespace: default
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [services]
  resourceNames: [kubernetes]
  verbs: [get]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbacgate-approver
  namespace: default
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rbacgate-approver
subjects:
- kind: ServiceAccount
  name: rbacgate-approver
  namespace: {{ toJson .Release.Namespace }}
{{- end }}
