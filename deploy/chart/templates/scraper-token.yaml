{{- if and .Values.monitoring.serviceMonitors.enabled (not .Values.monitoring.serviceMonitors.tokenSecret) -}}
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
type: kubernetes.io/service-account-token
{{- end }}
