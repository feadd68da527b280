{{- $settings := .Values.monitoring.serviceMonitors }}
{{- if $settings.enabled }}
{{- $monitors := list }}
{{- $components := include "rbacgate.components" . | fromYaml }}
{{- if $settings.components }}
  {{- range $name, $component := $components }}
    {{- $monitors = append $monitors (dict "name" (print "rbacgate-" $name) "job" $component.job "namespace" "kube-system" "components" (list $name) "path" "/metrics") }}
  {{- end }}
{{- end }}
{{- /* A DaemonSet's gate has a port of its own; a sidecar has only its component's. */}}
{{- if .Values.daemonSets.enabled }}
  {{- $monitors = append $monitors (dict "name" "rbacgate" "job" "rbacgate" "namespace" .Release.Namespace "components" (list "gate") "path" "/metrics") }}
{{- else if $components }}
  {{- $monitors = append $monitors (dict "name" "rbacgate" "job" "rbacgate" "namespace" "kube-system" "components" (keys $components | sortAlpha) "path" "/metrics/rbacgate") }}
{{- end }}
{{- if .Values.approver.enabled }}
  {{- $monitors = append $monitors (dict "name" "rbacgate-approver" "job" "rbacgate-approver" "namespace" .Release.Namespace "components" (list "approver") "path" "/metrics" "plain" true) }}
{{- end }}

{{- range $monitors }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .name }}
  namespace: {{ toJson $.Release.Namespace }}
  labels: {{ merge (include "rbacgate.labels" $ | fromYaml) $.Values.monitoring.labels | toJson }}
spec:
  namespaceSelector:
    matchNames: [{{ toJson .namespace }}]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: {{ toJson .components }}}
  endpoints:
  - path: {{ .path }}
    {{- with $settings.interval }}
    interval: {{ toJson . }}
    {{- end }}
    relabelings:
    - {action: replace, targetLabel: job, replacement: {{ .job }}}
    {{- if .plain }}
    port: http
    {{- else }}
    port: https
    scheme: https
    {{- with $settings.tokenSecret }}
    authorization:
      credentials: {name: {{ toJson . }}, key: token}
    {{- else }}
    bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    {{- end }}
    tlsConfig:
      ca:
        configMap: {name: kube-root-ca.crt, key: ca.crt}
      {{- with $.Values.certificates.servingDNSName }}
      serverName: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
