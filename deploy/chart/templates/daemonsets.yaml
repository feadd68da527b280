{{- if .Values.daemonSets.enabled }}
{{- $gates := .Values.daemonSets }}
{{- $accounts := include "rbacgate.accounts" . | fromYaml }}
{{- $presets := dict "control-plane" list "workers" list }}
{{- range $component := include "rbacgate.components" . | fromYaml }}
  {{- range .nodes }}
    {{- $_ := set $presets . (append (get $presets .) (print "--preset=" $component.preset)) }}
  {{- end }}
{{- end }}

{{- range $nodes, $args := $presets }}
{{- if $args }}
{{- $controlPlane := eq $nodes "control-plane" }}
{{- $settings := ternary $gates.controlPlane $gates.workers $controlPlane }}
{{- $args = concat $args (list
  "--node-name=$(NODE_NAME)"
  "--node-ip=$(NODE_IPS)"
  (printf "--proxy-endpoints-port=%d" (int $gates.port))
  "--rotate-server-certificates"
  "--cert-dir=/var/lib/rbacgate"
  (print "--certificate-lifetime=" $.Values.certificates.lifetime)) }}
{{- if include "rbacgate.own" $ }}
  {{- $args = concat $args (list "--serving-signer-name=rbacgate.internal/serving" (print "--signer-namespace=" $.Release.Namespace)) }}
{{- else }}
  {{- $args = concat $args (list
    (print "--serving-signer-name=" $.Values.certificates.servingSignerName)
    "--rotate-certificates"
    (print "--client-signer-name=" $.Values.certificates.clientSignerName)) }}
{{- end }}
{{- if not $gates.externalIPs }}
  {{- $args = append $args "--internal-ips-only" }}
{{- end }}
{{- if $gates.auditLog }}
  {{- $args = append $args "--audit-log-path=-" }}
{{- end }}
{{- if eq $.Values.authorizeBy "component" }}
  {{- $args = append $args "--authorize-presets-by=component" }}
{{- end }}
{{- range $cache, $ttl := $settings.cacheTTL }}
  {{- $args = append $args (printf "--%s-cache-ttl=%s" $cache $ttl) }}
{{- end }}
{{- with $.Values.certificates.servingDNSName }}
  {{- $args = append $args (print "--serving-sans=" .) }}
{{- end }}
{{- if $controlPlane }}
  {{- $args = append $args (print "--outage-grace=" $gates.controlPlane.outageGrace) }}
{{- end }}
{{- $labels := dict "app.kubernetes.io/name" "rbacgate" "app.kubernetes.io/component" "gate" "rbacgate/nodes" $nodes }}
{{- $required := list
  (dict "key" "node-role.kubernetes.io/control-plane" "operator" (ternary "Exists" "DoesNotExist" $controlPlane))
  (dict "key" "kubernetes.io/os" "operator" "In" "values" (list "linux")) }}
{{- /* These nodes run no DaemonSet, and a pod that waits for one would hold up every rollout. */}}
{{- if not $controlPlane }}
  {{- $required = concat $required (list
    (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate"))
    (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet"))) }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rbacgate-{{ $nodes }}
  namespace: {{ toJson $.Release.Namespace }}
  {{- include "rbacgate.metadata" (list $labels $settings.labels $settings.annotations) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- toYaml $labels | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # The old gate must let go of the node's ports before the new one starts.
      maxSurge: 0
      maxUnavailable: {{ ternary "1" "10%" $controlPlane }}
  template:
    metadata:
      {{- include "rbacgate.metadata" (list $labels $settings.podLabels $settings.podAnnotations) | nindent 6 }}
    spec:
      serviceAccountName: {{ get $accounts $nodes }}
      hostNetwork: true
      {{- include "rbacgate.pod" $ | nindent 6 }}
      {{- include "rbacgate.placement" (dict "settings" $settings "required" $required "tolerations" (list (dict "operator" "Exists"))) | nindent 6 }}
      containers:
      - name: rbacgate
        {{- include "rbacgate.container" $ | nindent 8 }}
        args:
        {{- include "rbacgate.items" (concat $args $gates.extraArgs) | nindent 8 }}
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        - name: NODE_IPS
          valueFrom:
            fieldRef: {fieldPath: status.hostIPs}
        {{- with $gates.extraEnv }}{{ include "rbacgate.items" . | nindent 8 }}{{ end }}
        # The components' pods declare their ports, and declaring those again would
        # make this pod unschedulable. This one keeps two gates off one node.
        ports:
        - name: https
          containerPort: {{ int $gates.port }}
          hostPort: {{ int $gates.port }}
        livenessProbe:
          httpGet: {path: /livez, port: https, scheme: HTTPS}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: https, scheme: HTTPS}
          timeoutSeconds: 5
        resources:
          {{- toYaml $gates.resources | nindent 10 }}
        volumeMounts:
        - {name: certificates, mountPath: /var/lib/rbacgate}
        {{- with $gates.extraVolumeMounts }}{{ include "rbacgate.items" . | nindent 8 }}{{ end }}
      volumes:
      # Keys outlive a container's restart, and are not written to the node's disk.
      - name: certificates
        emptyDir: {medium: Memory, sizeLimit: 1Mi}
      {{- with $gates.extraVolumes }}{{ include "rbacgate.items" . | nindent 6 }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
