{{- /* Values that would otherwise be ignored in silence. This renders no object. */}}
{{- if eq (toString .Values.enabled) "false" }}
  {{- fail "enabled=false: this works only as a condition; add `condition: rbacgate.enabled` to the dependency in the parent's Chart.yaml" }}
{{- end }}
{{- if not .Values.certificates.authority }}
  {{- $choose := "set certificates.authority=cluster to use the cluster's CA, or certificates.authority=own for rbacgate's, which your scrapers must then trust" }}
  {{- /* Only the authority "cluster" has this role, with or without our approver. */}}
  {{- if lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "rbacgate-bootstrap" }}
    {{- fail (print "certificates.authority is not set, and the running install has the authority cluster; " $choose) }}
  {{- end }}
  {{- /* Argo CD and `helm template` cannot look, but these values give such an install away. */}}
  {{- $approver := .Values.approver }}
  {{- if or (not $approver.enabled) $approver.allowedCIDRs $approver.deniedCIDRs $approver.allowedDNSNames $approver.extraArgs
    (ne .Values.certificates.clientSignerName "kubernetes.io/kube-apiserver-client") (ne .Values.certificates.servingSignerName "kubernetes.io/kubelet-serving") }}
    {{- fail (print "certificates.authority is not set, but approver settings or signer names are, which only the authority cluster uses; " $choose) }}
  {{- end }}
{{- end }}
{{- if and (include "rbacgate.own" .) (not (has .Values.certificates.servingSignerName (list "kubernetes.io/kubelet-serving" "rbacgate.internal/serving"))) }}
  {{- fail (printf "certificates.servingSignerName=%s: with certificates.authority=own, gates ask rbacgate.internal/serving; remove one of the two" .Values.certificates.servingSignerName) }}
{{- end }}

{{- $gates := .Values.daemonSets }}
{{- $ports := list }}
{{- range $name, $preset := .Values.presets }}
  {{- if $preset.enabled }}{{ $ports = append $ports (list (printf "presets.%s.port" $name) $preset.port) }}{{ end }}
{{- end }}
{{- /* An endpoint's name is that of a Service and a job. */}}
{{- $names := concat (keys .Values.presets) (list "kube-etcd" "gate" "signer" "approver" "rbacgate" "rbacgate-signer" "rbacgate-approver") }}
{{- range $i, $endpoint := .Values.endpoints }}
  {{- if not $gates.enabled }}
    {{- fail "endpoints: only the DaemonSets serve these; remove them, or set daemonSets.enabled=true" }}
  {{- else if and (eq (toString .nodes) "workers") (not $gates.workers.enabled) }}
    {{- fail (printf "endpoints[%d].nodes=workers: those have no gate; set daemonSets.workers.enabled=true" $i) }}
  {{- else if has .name $names }}
    {{- fail (printf "endpoints[%d].name=%s: that name is taken; give each endpoint its own" $i .name) }}
  {{- end }}
  {{- $names = append $names .name }}
  {{- $ports = append $ports (list (printf "endpoints[%d].port" $i) .port) }}
{{- end }}
{{- if $gates.enabled }}
  {{- $owners := dict (toString (int $gates.port)) "daemonSets.port" }}
  {{- range $ports }}
    {{- $key := first . }}
    {{- $port := last . | int | toString }}
    {{- with get $owners $port }}
      {{- fail (printf "%s=%s: %s has the same port; give each its own" $key $port .) }}
    {{- end }}
    {{- $_ := set $owners $port $key }}
  {{- end }}
  {{- if not $ports }}
    {{- fail "presets: all are off, so the DaemonSets would serve nothing; enable one, add endpoints, or set daemonSets.enabled=false" }}
  {{- end }}
{{- end }}
