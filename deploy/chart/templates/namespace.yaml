{{- if .Values.createNamespace -}}
{{- if include "rbacgate.own" . -}}
# Whoever can create pods here can take the CA's key, and pose as any gate to its scrapers.
{{- else -}}
# Whoever can create pods here can act as the approver, and is thereby a cluster administrator.
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ toJson .Release.Namespace }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
    {{- if .Values.daemonSets.enabled }}
    # Only this level admits the host's network, which is the one privilege that gates use.
    pod-security.kubernetes.io/enforce: privileged
    {{- else }}
    pod-security.kubernetes.io/enforce: restricted
    {{- end }}
  {{- if include "rbacgate.own" . }}
  # The CA would go with its namespace.
  annotations:
    {{- include "rbacgate.neverPrune" . | nindent 4 }}
  {{- end }}
{{- end }}
