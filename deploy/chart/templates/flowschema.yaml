{{- if .Values.flowSchema.enabled -}}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: rbacgate
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
spec:
  # After the control plane's own traffic, and before service-accounts and global-default.
  matchingPrecedence: 1000
  priorityLevelConfiguration:
    name: {{ toJson .Values.flowSchema.priorityLevel }}
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: Group
      group: {name: "rbacgate:nodes"}
    {{- if include "rbacgate.own" . }}
    {{- range include "rbacgate.accounts" . | fromYaml }}
    - kind: ServiceAccount
      serviceAccount: {name: {{ . }}, namespace: {{ toJson $.Release.Namespace }}}
    {{- end }}
    {{- end }}
    resourceRules:
    - apiGroups: [authentication.k8s.io, authorization.k8s.io]
      resources: [tokenreviews, subjectaccessreviews]
      verbs: [create]
      clusterScope: true
{{- end }}
