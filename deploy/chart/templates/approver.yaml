{{- if .Values.approver.enabled -}}
{{- $approver := .Values.approver }}
{{- $args := list
  "approver"
  "--health-listen-address=:8080"
  (print "--serving-signer-name=" .Values.certificates.servingSignerName)
  (print "--client-signer-name=" .Values.certificates.clientSignerName)
  (print "--max-lifetime=" .Values.certificates.lifetime) }}
{{- if .Values.daemonSets.enabled }}
  {{- $args = append $args (printf "--trusted-service-accounts=%s/rbacgate" .Release.Namespace) }}
{{- end }}
{{- $dnsNames := append $approver.allowedDNSNames .Values.certificates.servingDNSName | compact | uniq }}
{{- range $flag, $list := dict "allowed-cidrs" $approver.allowedCIDRs "denied-cidrs" $approver.deniedCIDRs "allowed-dns-names" $dnsNames }}
  {{- if $list }}
    {{- $args = append $args (printf "--%s=%s" $flag (join "," $list)) }}
  {{- end }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rbacgate-approver
  namespace: {{ toJson .Release.Namespace }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
      app.kubernetes.io/component: approver
  template:
    metadata:
      labels:
        {{- include "rbacgate.labels" . | nindent 8 }}
        app.kubernetes.io/component: approver
    spec:
      serviceAccountName: rbacgate-approver
      {{- include "rbacgate.pod" . | nindent 6 }}
      # Its token must never reach a worker, and a kubelet cannot give itself this label.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: CriticalAddonsOnly, operator: Exists}
      containers:
      - name: approver
        {{- include "rbacgate.container" . | nindent 8 }}
        {{- include "rbacgate.args" (concat $args $approver.extraArgs) | nindent 8 }}
        ports:
        - {name: http, containerPort: 8080}
        livenessProbe:
          httpGet: {path: /livez, port: http}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          timeoutSeconds: 5
        resources:
          {{- toYaml $approver.resources | nindent 10 }}
{{- end }}
