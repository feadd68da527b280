{{- if include "rbacgate.own" . }}
# The signer decides and signs for its own signer name alone, and publishes its
# CA in the ConfigMaps of one name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-signer
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [get, list, watch]
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests/approval, certificatesigningrequests/status]
  verbs: [patch]
- apiGroups: [certificates.k8s.io]
  resources: [signers]
  resourceNames: [rbacgate.internal/serving]
  verbs: [approve, sign]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [rbacgate-ca]
  verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-signer
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-signer
subjects:
- kind: ServiceAccount
  name: rbacgate-signer
  namespace: {{ toJson .Release.Namespace }}
---
# Never add "create": it cannot be limited by name, and with it the signer could
# obtain the token of any account in this namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbacgate-ca
  namespace: {{ toJson .Release.Namespace }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [rbacgate-ca]
  verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbacgate-ca
  namespace: {{ toJson .Release.Namespace }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rbacgate-ca
subjects:
- kind: ServiceAccount
  name: rbacgate-signer
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbacgate-scraper-tls
  namespace: {{ include "rbacgate.monitoringNamespace" . | toJson }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [rbacgate-scraper-tls]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbacgate-scraper-tls
  namespace: {{ include "rbacgate.monitoringNamespace" . | toJson }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rbacgate-scraper-tls
subjects:
- kind: ServiceAccount
  name: rbacgate-signer
  namespace: {{ toJson .Release.Namespace }}
---
# The API server's Service, and Events about objects with no namespace, are both
# kept in "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbacgate-signer
  namespace: default
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [services]
  resourceNames: [kubernetes]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbacgate-signer
  namespace: default
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rbacgate-signer
subjects:
- kind: ServiceAccount
  name: rbacgate-signer
  namespace: {{ toJson .Release.Namespace }}
{{- end }}
