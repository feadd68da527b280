{{/* Names are fixed and some objects are cluster-wide, so a cluster has one release. */}}
{{- define "rbacgate.labels" -}}
app.kubernetes.io/name: rbacgate
{{- end }}

{{/* What all our pods share. Everything here meets the "restricted" Pod Security level. */}}
{{- define "rbacgate.pod" -}}
{{- with .Values.priorityClassName -}}
priorityClassName: {{ toJson . }}
{{ end -}}
{{- with .Values.image.pullSecrets -}}
imagePullSecrets:
{{- range . }}
- name: {{ toJson . }}
{{- end }}
{{ end -}}
enableServiceLinks: false
# The API server is reached by IP, so nothing waits for cluster DNS.
dnsPolicy: Default
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{- define "rbacgate.container" -}}
image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | toJson }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* A list of flags. JSON strings are YAML, so no value can become structure. */}}
{{- define "rbacgate.args" -}}
args:
{{- range . }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/*
The components that have a gate, as YAML: for each, its port, the labels that
kubeadm gives its pods, and the job that kube-prometheus-stack's rules and
dashboards expect. kube-proxy is not a static pod, so it has no sidecar.
*/}}
{{- define "rbacgate.components" -}}
{{- range $name, $preset := .Values.presets }}
{{- if and $preset.enabled (or $.Values.daemonSets.enabled (ne $name "kube-proxy")) }}
{{ $name }}:
  port: {{ int $preset.port }}
  selector: { {{ ternary "k8s-app" "component" (eq $name "kube-proxy") }}: {{ $name }} }
  job: {{ ternary "kube-etcd" $name (eq $name "etcd") }}
{{- end }}
{{- end }}
{{- end }}
