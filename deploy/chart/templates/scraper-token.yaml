{{- if and .Values.monitoring.serviceMonitors.enabled (eq (include "rbacgate.tokenSecret" .) "rbacgate-scraper") -}}
# Kubernetes fills in the token. To revoke it, delete the account: deleting only
# this Secret and applying it again can give the same token back.
apiVersion: v1
kind: Secret
metadata:
  name: rbacgate-scraper
  namespace: {{ include "rbacgate.monitoringNamespace" . | toJson }}
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: scraper
  annotations:
    kubernetes.io/service-account.name: rbacgate-scraper
    {{- if include "rbacgate.own" . }}
    # Prometheus sends this token for a minute or two after its monitors move to the certificate.
    helm.sh/resource-policy: keep
    {{- include "rbacgate.neverPrune" . | nindent 4 }}
    {{- end }}
type: kubernetes.io/service-account-token
{{- end }}
