{{- if .Values.monitoring.prometheusRule.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: rbacgate
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ merge (include "rbacgate.labels" . | fromYaml) .Values.monitoring.labels | toJson }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
