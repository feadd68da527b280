{{- range $name, $enabled := dict "rbacgate" .Values.daemonSets.enabled "rbacgate-approver" .Values.approver.enabled }}
{{- if $enabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ toJson $.Release.Namespace }}
  labels:
    {{- include "rbacgate.labels" $ | nindent 4 }}
{{- end }}
{{- end }}
