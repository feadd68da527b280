{{- if .Values.monitoring.prometheusRule.enabled -}}
{{- $spec := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- /* An alert on the absence of what this release lacks would never end. */}}
{{- $wanted := dict
  "RbacgateIssuerDown" (include "rbacgate.issuer" .)
  "RbacgateNotScraped" (or .Values.daemonSets.enabled (and .Values.monitoring.serviceMonitors.enabled (include "rbacgate.components" . | fromYaml))) }}
{{- $group := first $spec.groups }}
{{- $rules := list }}
{{- range $group.rules }}
  {{- if dig .alert true $wanted }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
{{- $_ := set $group "rules" $rules -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: rbacgate
  namespace: {{ include "rbacgate.monitoringNamespace" . | toJson }}
  labels: {{ merge (include "rbacgate.labels" . | fromYaml) .Values.monitoring.labels | toJson }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
