{{- if include "rbacgate.own" . }}
# RBAC cannot limit who may create a certificate request to one signer or size.
# Without this policy, any pod with a gate could fill etcd with requests that
# nothing deletes, or put one for a cluster credential before a careless approver.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rbacgate-sidecar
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
      resources: [certificatesigningrequests]
      operations: [CREATE]
  matchConditions:
  - name: not-a-kubelet
    expression: "!request.userInfo.?groups.orValue([]).exists(g, g in ['system:nodes', 'system:bootstrappers'])"
  # The roles rbacgate-sidecar and rbacgate-gate have this right for one name.
  - name: a-gate
    expression: authorizer.group('rbacgate.internal').resource('signers').name('rbacgate.internal/serving').check('request').allowed()
  # An administrator has it for every name.
  - name: not-an-administrator
    expression: "!authorizer.group('rbacgate.internal').resource('signers').check('request').allowed()"
  variables:
  - name: annotations
    expression: object.metadata.?annotations.orValue({})
  - name: managedFields
    expression: object.metadata.?managedFields.orValue([])
  validations:
  - expression: object.spec.signerName == 'rbacgate.internal/serving'
    reason: Forbidden
    message: an rbacgate gate may ask only the signer rbacgate.internal/serving
  - expression: "!has(object.metadata.finalizers) && !has(object.metadata.ownerReferences)"
    reason: Forbidden
    message: the request of an rbacgate gate may have no finalizers and no owners
  # The request is in base64 here, so this is 6 KiB of PEM.
  - expression: >-
      size(object.spec.request) <= 8192 &&
      size(object.metadata.name) <= 253 && size(object.metadata.?generateName.orValue('')) <= 253 &&
      size(object.metadata.?labels.orValue({})) <= 8 &&
      size(variables.annotations) <= 8 && variables.annotations.all(key, size(variables.annotations[key]) <= 1024)
    reason: Forbidden
    message: the request of an rbacgate gate must be small, with at most 6 KiB of PEM, 8 labels and 8 annotations of 1 KiB
  # A client may send managedFields of its own, of any size. The API server's are three levels deep.
  - expression: >-
      size(variables.managedFields) <= 1 && variables.managedFields.all(entry,
        size(entry.apiVersion) <= 64 && [dyn(entry).fieldsV1].all(top,
          top.all(a, a in ['f:metadata', 'f:spec'] && size(top[a]) <= 16 &&
            top[a].all(b, size(b) <= 32 && size(top[a][b]) <= (b in ['f:labels', 'f:annotations'] ? 9 : 0) &&
              top[a][b].all(c, size(c) <= 320 && size(top[a][b][c]) == 0)))))
    reason: Forbidden
    message: the request of an rbacgate gate must be small, with no managedFields of its own
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rbacgate-sidecar
  labels:
    {{- include "rbacgate.labels" . | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: rbacgate-sidecar
  validationActions: [Deny]
{{- end }}
