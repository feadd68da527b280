{{- if eq (include "rbacgate.issuer" .) "approver" }}
# RBAC can limit an approver to a signer, but not to requesters. With this
# policy, the approver's token is of no use without a gate's credential as well.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rbacgate-approver
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [certificates.k8s.io]
      apiVersions: ["*"]
      resources: [certificatesigningrequests/approval]
      operations: [UPDATE]
  matchConditions:
  - name: by-the-approver
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:rbacgate-approver'
  variables:
  - name: user
    expression: oldObject.spec.?username.orValue('')
  - name: groups
    expression: oldObject.spec.?groups.orValue([])
  validations:
  - expression: >-
      (variables.user.startsWith('rbacgate:node:') && 'rbacgate:nodes' in variables.groups) ||
      (variables.user.startsWith('system:bootstrap:') && 'system:bootstrappers:rbacgate' in variables.groups)
      {{- if .Values.daemonSets.enabled }} ||
      variables.user == 'system:serviceaccount:{{ .Release.Namespace }}:rbacgate'
      {{- end }}
    reason: Forbidden
    message: the rbacgate approver may decide only requests that a gate made
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rbacgate-approver
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: rbacgate-approver
  validationActions: [Deny]
{{- end }}
