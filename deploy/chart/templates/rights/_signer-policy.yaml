{{- if include "rbacgate.own" . }}
# Kubernetes asks for the right to sign only when a request's certificate or
# conditions change. Through its status, the signer could still change the
# metadata of other signers' requests.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rbacgate-signer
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
      resources: [certificatesigningrequests/status]
      operations: [UPDATE]
  matchConditions:
  - name: by-the-signer
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:rbacgate-signer'
  validations:
  - expression: oldObject.spec.signerName == 'rbacgate.internal/serving'
    reason: Forbidden
    message: the rbacgate signer may change only requests for rbacgate.internal/serving
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rbacgate-signer
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: rbacgate-signer
  validationActions: [Deny]
{{- end }}
