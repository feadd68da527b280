{{- if include "rbacgate.own" . }}
{{- if .Values.signer.createSecret }}
# The signer keeps its CA here. With no "data" key, applying this again leaves the CA alone.
apiVersion: v1
kind: Secret
metadata:
  name: rbacgate-ca
  namespace: {{ toJson .Release.Namespace }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
  annotations:
    {{- include "rbacgate.kept" . | nindent 4 }}
type: Opaque
{{- end }}
---
# The signer fills ca.crt for scrapers. This one is also its record of earlier CAs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rbacgate-ca
  namespace: {{ toJson .Release.Namespace }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
  annotations:
    {{- include "rbacgate.kept" . | nindent 4 }}
{{- if ne (include "rbacgate.monitoringNamespace" .) .Release.Namespace }}
---
# A ServiceMonitor can name only a ConfigMap of its own namespace.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rbacgate-ca
  namespace: {{ include "rbacgate.monitoringNamespace" . | toJson }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
{{- end }}
{{- end }}
