{{- /* The signer or the approver. A release has at most one of them. */}}
{{- $issuer := include "rbacgate.issuer" . }}
{{- if $issuer }}
{{- $settings := get .Values $issuer }}
{{- $labels := dict "app.kubernetes.io/name" "rbacgate" "app.kubernetes.io/component" $issuer }}
{{- $replicas := int $settings.replicas }}

{{- $args := list $issuer "--health-listen-address=:8080" (print "--max-lifetime=" .Values.certificates.lifetime) }}
{{- if eq $issuer "signer" }}
  {{- $args = append $args (print "--namespace=" .Release.Namespace) }}
  {{- $args = append $args (printf "--scraper-secret=%s/rbacgate-scraper-tls" (include "rbacgate.monitoringNamespace" .)) }}
{{- else }}
  {{- $args = append $args (print "--serving-signer-name=" .Values.certificates.servingSignerName) }}
  {{- $args = append $args (print "--client-signer-name=" .Values.certificates.clientSignerName) }}
{{- end }}
{{- if .Values.daemonSets.externalIPs }}
  {{- $args = append $args "--allow-external-ips" }}
{{- end }}
{{- $accounts := list }}
{{- range include "rbacgate.accounts" . | fromYaml }}
  {{- $accounts = append $accounts (printf "%s/%s" $.Release.Namespace .) | uniq }}
{{- end }}
{{- $dnsNames := append $settings.allowedDNSNames .Values.certificates.servingDNSName | compact | uniq }}
{{- range $flag, $list := dict "trusted-service-accounts" $accounts "allowed-cidrs" $settings.allowedCIDRs "denied-cidrs" $settings.deniedCIDRs "allowed-dns-names" $dnsNames }}
  {{- if $list }}
    {{- $args = append $args (printf "--%s=%s" $flag (join "," $list)) }}
  {{- end }}
{{- end }}

{{- /*
A kubelet cannot give itself the control-plane label. The approver's token and
the CA's key must not reach a worker. But a managed cluster has no other nodes, so
the signer only prefers that label unless the presets show that some node has it.
*/}}
{{- $controlPlane := dict "key" "node-role.kubernetes.io/control-plane" "operator" "Exists" }}
{{- $required := list $controlPlane }}
{{- $affinity := dict }}
{{- $servesControlPlane := and .Values.daemonSets.enabled (pick (include "rbacgate.components" . | fromYaml) "kube-scheduler" "kube-controller-manager" "etcd") }}
{{- if and (eq $issuer "signer") (or $settings.allowWorkers (not $servesControlPlane)) }}
  {{- $required = list (dict "key" "kubernetes.io/os" "operator" "In" "values" (list "linux")) }}
  {{- $preferred := dict "weight" 100 "preference" (dict "matchExpressions" (list $controlPlane)) }}
  {{- $affinity = dict "nodeAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $preferred)) }}
{{- end }}
{{- $tolerations := list (merge (dict "effect" "NoSchedule") $controlPlane) (dict "key" "CriticalAddonsOnly" "operator" "Exists") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rbacgate-{{ $issuer }}
  namespace: {{ toJson .Release.Namespace }}
  {{- include "rbacgate.metadata" (list $labels $settings.labels $settings.annotations) | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels:
      {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      {{- include "rbacgate.metadata" (list $labels $settings.podLabels $settings.podAnnotations) | nindent 6 }}
    spec:
      serviceAccountName: rbacgate-{{ $issuer }}
      {{- include "rbacgate.pod" . | nindent 6 }}
      {{- include "rbacgate.placement" (dict "settings" $settings "required" $required "affinity" $affinity "tolerations" $tolerations) | nindent 6 }}
      containers:
      - name: {{ $issuer }}
        {{- include "rbacgate.container" . | nindent 8 }}
        args:
        {{- include "rbacgate.items" (concat $args $settings.extraArgs) | nindent 8 }}
        {{- with $settings.extraEnv }}
        env: {{ toJson . }}
        {{- end }}
        ports:
        - {name: http, containerPort: 8080}
        livenessProbe:
          httpGet: {path: /livez, port: http}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          timeoutSeconds: 5
        resources:
          {{- toYaml $settings.resources | nindent 10 }}
        {{- with $settings.extraVolumeMounts }}
        volumeMounts: {{ toJson . }}
        {{- end }}
      {{- with $settings.extraVolumes }}
      volumes: {{ toJson . }}
      {{- end }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rbacgate-{{ $issuer }}
  namespace: {{ toJson .Release.Namespace }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # A pod that is not ready signs nothing, so it must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- toYaml $labels | nindent 6 }}
{{- end }}
{{- end }}
