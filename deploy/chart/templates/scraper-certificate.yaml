{{- if include "rbacgate.own" . -}}
# The signer keeps the monitors' client certificate here. Deleting this revokes
# nothing: to do that, empty scrapers.crt in the signer's ConfigMap rbacgate-ca.
apiVersion: v1
kind: Secret
metadata:
  name: rbacgate-scraper-tls
  namespace: {{ include "rbacgate.monitoringNamespace" . | toJson }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
  annotations:
    {{- include "rbacgate.kept" . | nindent 4 }}
type: Opaque
{{- end }}
