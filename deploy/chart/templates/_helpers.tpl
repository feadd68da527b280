{{/* Names are fixed and some objects are cluster-wide, so a cluster has one release. */}}
{{- define "rbacgate.labels" -}}
app.kubernetes.io/name: rbacgate
{{- end }}

{{/* What answers the gates' certificate requests: "signer", "approver" or nothing. */}}
{{- define "rbacgate.issuer" -}}
{{- if ne .Values.certificates.authority "cluster" }}signer
{{- else if .Values.approver.enabled }}approver
{{- end }}
{{- end }}

{{/* Not empty with the authority "own". */}}
{{- define "rbacgate.own" -}}
{{- if eq (include "rbacgate.issuer" .) "signer" }}true{{ end }}
{{- end }}

{{/* The gates' service accounts, as YAML: one for each DaemonSet that has something to serve. */}}
{{- define "rbacgate.accounts" -}}
{{- if .Values.daemonSets.enabled }}
{{- $accounts := dict }}
{{- range include "rbacgate.components" . | fromYaml }}
  {{- range .nodes }}
    {{- $_ := set $accounts . (ternary (print "rbacgate-" .) "rbacgate" (eq (include "rbacgate.issuer" $) "signer")) }}
  {{- end }}
{{- end }}
{{- toYaml $accounts }}
{{- end }}
{{- end }}

{{/* Annotations that keep an object when Argo CD or Flux no longer renders it. */}}
{{- define "rbacgate.neverPrune" -}}
argocd.argoproj.io/sync-options: Prune=false,Delete=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}

{{/* Annotations for an object that something else fills in, and that only a person should delete. */}}
{{- define "rbacgate.kept" -}}
helm.sh/resource-policy: keep
{{ include "rbacgate.neverPrune" . }}
# Otherwise Flux removes whatever was put here with kubectl.
kustomize.toolkit.fluxcd.io/ssa: Merge
{{- end }}

{{/* The Secret with the monitors' token. Empty when they use the scraper's certificate. */}}
{{- define "rbacgate.tokenSecret" -}}
{{ .Values.monitoring.serviceMonitors.tokenSecret | default (ternary "" "rbacgate-scraper" (eq (include "rbacgate.issuer" .) "signer")) }}
{{- end }}

{{- define "rbacgate.monitoringNamespace" -}}
{{ .Values.monitoring.namespace | default .Release.Namespace }}
{{- end }}

{{- define "rbacgate.image" -}}
{{- $repository := .Values.image.repository }}
{{- with .Values.global.imageRegistry }}
  {{- /* A first part is a registry if it is localhost, or has a dot or a port. */}}
  {{- $repository = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" $repository "") }}
{{- end }}
{{- printf "%s:%s" $repository .Values.image.tag }}
{{- end }}

{{/* Takes our labels, the user's labels and the user's annotations. Selectors need ours, so those win. */}}
{{- define "rbacgate.metadata" -}}
labels:
  {{- toYaml (index . 0) | nindent 2 }}
  {{- range $key, $value := index . 1 }}
  {{- if not (hasKey (index $ 0) $key) }}
  {{ toJson $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
{{- with index . 2 }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* What all our pods share. Everything here meets the "restricted" Pod Security level. */}}
{{- define "rbacgate.pod" -}}
{{- with .Values.priorityClassName -}}
priorityClassName: {{ toJson . }}
{{ end -}}
{{- with concat .Values.image.pullSecrets (.Values.global.imagePullSecrets | default list) -}}
imagePullSecrets:
{{- range . }}
- {{ ternary . (dict "name" .) (kindIs "map" .) | toJson }}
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

{{/*
Where a workload's pods run. Takes its values as "settings", and our "required"
node expressions, default "affinity" and default "tolerations". A node need
match only one term, so ours join each term of the user's.
*/}}
{{- define "rbacgate.placement" -}}
{{- $affinity := mergeOverwrite (.affinity | default dict) (deepCopy (.settings.affinity | default dict)) }}
{{- $terms := list }}
{{- range dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" list $affinity | default (list dict) }}
  {{- $terms = append $terms (set . "matchExpressions" (concat $.required (.matchExpressions | default list))) }}
{{- end }}
{{- $required := dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
{{- with .settings.nodeSelector -}}
nodeSelector: {{ toJson . }}
{{ end -}}
affinity:
  {{- mergeOverwrite $affinity (dict "nodeAffinity" $required) | toYaml | nindent 2 }}
tolerations:
{{ .settings.tolerations | default .tolerations | toYaml }}
{{- end }}

{{- define "rbacgate.container" -}}
image: {{ include "rbacgate.image" . | toJson }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The items of a list. JSON is YAML, so no value can become structure. */}}
{{- define "rbacgate.items" -}}
{{- range $i, $item := . }}
{{- if $i }}{{ "\n" }}{{ end }}- {{ toJson $item }}
{{- end }}
{{- end }}

{{/*
What has a gate, as YAML by name: the presets that are on, and the endpoints.
Each has its port and path, its --preset, the DaemonSets that serve it, the job
that kube-prometheus-stack's rules and dashboards expect and, for a preset, the
labels that kubeadm gives its pods. kube-proxy is not a static pod, so it has no sidecar.
*/}}
{{- define "rbacgate.components" -}}
{{- $all := ternary (list "control-plane" "workers") (list "control-plane") .Values.daemonSets.workers.enabled }}
{{- range $name, $preset := .Values.presets }}
{{- if and $preset.enabled (or $.Values.daemonSets.enabled (ne $name "kube-proxy")) }}
{{ $name }}:
  port: {{ int $preset.port }}
  path: /metrics
  preset: {{ $name }}:{{ int $preset.port }}
  nodes: {{ ternary $all (list "control-plane") (eq $name "kube-proxy") | toJson }}
  job: {{ ternary "kube-etcd" $name (eq $name "etcd") }}
  selector: { {{ ternary "k8s-app" "component" (eq $name "kube-proxy") }}: {{ $name }} }
{{- end }}
{{- end }}
{{- range .Values.endpoints }}
{{ toJson .name }}:
  port: {{ int .port }}
  path: {{ .path | default "/metrics" | toJson }}
  preset: {{ printf "local:%d%s" (int .port) (.path | default "") | toJson }}
  nodes: {{ ternary $all (list .nodes) (eq (.nodes | default "all") "all") | toJson }}
  job: {{ toJson .name }}
{{- end }}
{{- end }}
