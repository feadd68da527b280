{{- if or .Values.monitoring.services.enabled .Values.monitoring.serviceMonitors.enabled }}
{{- $services := list }}
{{- /* A component's pod has the node's IP, and there its port is the gate's. */}}
{{- range $name, $component := include "rbacgate.components" . | fromYaml }}
  {{- $services = append $services (merge (dict "name" (print "rbacgate-" $name) "namespace" "kube-system" "component" $name "scheme" "https") $component) }}
{{- end }}
{{- $own := list }}
{{- if .Values.daemonSets.enabled }}
  {{- $own = append $own (dict "name" "rbacgate" "component" "gate" "scheme" "https" "port" .Values.daemonSets.port) }}
{{- end }}
{{- if .Values.approver.enabled }}
  {{- $own = append $own (dict "name" "rbacgate-approver" "component" "approver" "scheme" "http" "port" 8080) }}
{{- end }}
{{- range $own }}
  {{- $selector := dict "app.kubernetes.io/name" "rbacgate" "app.kubernetes.io/component" .component }}
  {{- $services = append $services (merge (dict "namespace" $.Release.Namespace "selector" $selector) .) }}
{{- end }}

{{- range $services }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  namespace: {{ toJson .namespace }}
  labels:
    {{- include "rbacgate.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
spec:
  clusterIP: None
  selector:
    {{- toYaml .selector | nindent 4 }}
  ports:
  - name: {{ .scheme }}
    port: {{ int .port }}
    targetPort: {{ int .port }}
{{- end }}
{{- end }}
