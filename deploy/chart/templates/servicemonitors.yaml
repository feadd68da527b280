{{- $settings := .Values.monitoring.serviceMonitors }}
{{- if $settings.enabled }}
{{- $monitors := list }}
{{- $components := include "rbacgate.components" . | fromYaml }}
{{- $servicesNamespace := ternary .Release.Namespace "kube-system" .Values.daemonSets.enabled }}
{{- range $name, $component := $components }}
  {{- if or $settings.components (not (hasKey $.Values.presets $name)) }}
    {{- $paths := list $component.path }}
    {{- if and $settings.slis (has $name (list "kube-scheduler" "kube-controller-manager" "kube-proxy")) }}
      {{- $paths = append $paths "/metrics/slis" }}
    {{- end }}
    {{- if and $settings.resources (eq $name "kube-scheduler") }}
      {{- $paths = append $paths "/metrics/resources" }}
    {{- end }}
    {{- $monitors = append $monitors (dict "name" (print "rbacgate-" $name) "job" $component.job "namespace" $servicesNamespace "components" (list $name) "paths" $paths) }}
  {{- end }}
{{- end }}
{{- /* A DaemonSet's gate has a port of its own; a sidecar has only its component's. */}}
{{- if .Values.daemonSets.enabled }}
  {{- $monitors = append $monitors (dict "name" "rbacgate" "job" "rbacgate" "namespace" .Release.Namespace "components" (list "gate") "paths" (list "/metrics")) }}
{{- else if $components }}
  {{- $monitors = append $monitors (dict "name" "rbacgate" "job" "rbacgate" "namespace" "kube-system" "components" (keys $components | sortAlpha) "paths" (list "/metrics/rbacgate")) }}
{{- end }}
{{- /* This one names no Secret and no ConfigMap, so its alerts work while those are empty. */}}
{{- with include "rbacgate.issuer" . }}
  {{- $monitors = append $monitors (dict "name" (print "rbacgate-" .) "job" (print "rbacgate-" .) "namespace" $.Release.Namespace "components" (list .) "paths" (list "/metrics") "plain" true) }}
{{- end }}

{{- $token := include "rbacgate.tokenSecret" . }}
{{- range $monitor := $monitors }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .name }}
  namespace: {{ include "rbacgate.monitoringNamespace" $ | toJson }}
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
  {{- range $i, $path := .paths }}
  - path: {{ toJson $path }}
    {{- with $settings.interval }}
    interval: {{ toJson . }}
    {{- end }}
    relabelings:
    - {action: replace, targetLabel: job, replacement: {{ toJson $monitor.job }}}
    {{- if $i }}
    # Otherwise two targets would write the same series, such as up.
    - {action: replace, targetLabel: metrics_path, replacement: {{ toJson $path }}}
    {{- if eq $path "/metrics/resources" }}
    # These series are about other pods, and must keep those pods' labels.
    - {action: labeldrop, regex: namespace|pod|container}
    {{- end }}
    {{- end }}
    {{- with $settings.relabelings }}{{ include "rbacgate.items" . | nindent 4 }}{{ end }}
    {{- with $settings.metricRelabelings }}
    metricRelabelings: {{ toJson . }}
    {{- end }}
    {{- if $monitor.plain }}
    port: http
    {{- else }}
    port: https
    scheme: https
    {{- if $token }}
    authorization:
      credentials: {name: {{ toJson $token }}, key: token}
    {{- end }}
    tlsConfig:
      ca:
        configMap: {name: {{ if include "rbacgate.own" $ }}rbacgate-ca{{ else }}kube-root-ca.crt{{ end }}, key: ca.crt}
      {{- if not $token }}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
      {{- end }}
      {{- with $.Values.certificates.servingDNSName }}
      serverName: {{ toJson . }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
