# Authority own: the signer and RBAC for gates that are sidecars, in any pod or in static pods.
# Rendered from deploy/chart by deploy/render.sh. Change the chart, not this file.
---
# Kubernetes asks for the right to sign only when a request's certificate or
# conditions change. Through its status, the signer could still change the
# metadata of other signers' requests.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rbacgate-signer
  labels:
    app.kubernetes.io/name: rbacgate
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
    expression: request.userInfo.username == 'system:serviceaccount:rbacgate-system:rbacgate-signer'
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
    app.kubernetes.io/name: rbacgate
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: rbacgate-signer
  validationActions: [Deny]
---
# RBAC cannot limit who may create a certificate request to one signer or size.
# Without this policy, any pod with a gate could fill etcd with requests that
# nothing deletes, or put one for a cluster credential before a careless approver.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rbacgate-sidecar
  labels:
    app.kubernetes.io/name: rbacgate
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
    app.kubernetes.io/name: rbacgate
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: rbacgate-sidecar
  validationActions: [Deny]
---
# Whoever can create pods here can take the CA's key, and pose as any gate to its scrapers.
apiVersion: v1
kind: Namespace
metadata:
  name: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    pod-security.kubernetes.io/enforce: restricted
  # The CA would go with its namespace.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
---
# A gate receives its callers' tokens, so scrape as an account that may do nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rbacgate-scraper
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: scraper
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rbacgate-signer
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
---
# The signer keeps the monitors' client certificate here. Deleting this revokes
# nothing: to do that, empty scrapers.crt in the signer's ConfigMap rbacgate-ca.
apiVersion: v1
kind: Secret
metadata:
  name: rbacgate-scraper-tls
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    # Otherwise Flux removes whatever was put here with kubectl.
    kustomize.toolkit.fluxcd.io/ssa: Merge
type: Opaque
---
# The signer keeps its CA here. With no "data" key, applying this again leaves the CA alone.
apiVersion: v1
kind: Secret
metadata:
  name: rbacgate-ca
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    # Otherwise Flux removes whatever was put here with kubectl.
    kustomize.toolkit.fluxcd.io/ssa: Merge
type: Opaque
---
# The signer fills ca.crt for scrapers. This one is also its record of earlier CAs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rbacgate-ca
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    # Otherwise Flux removes whatever was put here with kubectl.
    kustomize.toolkit.fluxcd.io/ssa: Merge
---
# Bind this to your scraper. It opens every gate, whether that authorizes by path or by component.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-metrics-reader
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- nonResourceURLs:
  - /metrics
  - /metrics/resources
  - /metrics/slis
  verbs:
  - get
- apiGroups:
  - rbacgate.internal
  resources:
  - components/metrics
  verbs:
  - get
---
# Only the form that this release's gates ask for.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-scraper
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- nonResourceURLs:
  - /metrics
  - /metrics/resources
  - /metrics/slis
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-scraper
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-scraper
subjects:
- kind: ServiceAccount
  name: rbacgate-scraper
  namespace: "rbacgate-system"
# Whoever has the scraper's certificate. Only a sidecar's gate asks about it.
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: rbacgate:scraper
---
# Gates accept the client certificates that the API server does. This built-in
# Role opens the one ConfigMap that has their CAs.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbacgate-client-ca
  namespace: kube-system
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: rbacgate:nodes
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rbacgate-signer
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/component: signer
    app.kubernetes.io/name: rbacgate
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: signer
      app.kubernetes.io/name: rbacgate
  template:
    metadata:
      labels:
        app.kubernetes.io/component: signer
        app.kubernetes.io/name: rbacgate
    spec:
      serviceAccountName: rbacgate-signer
      enableServiceLinks: false
      # The API server is reached by IP, so nothing waits for cluster DNS.
      dnsPolicy: Default
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            weight: 100
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/os
                operator: In
                values:
                - linux
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      containers:
      - name: signer
        image: "localhost/rbacgate:dev"
        imagePullPolicy: IfNotPresent
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        args:
        - "signer"
        - "--health-listen-address=:8080"
        - "--max-lifetime=720h"
        - "--namespace=rbacgate-system"
        - "--scraper-secret=rbacgate-system/rbacgate-scraper-tls"
        ports:
        - {name: http, containerPort: 8080}
        livenessProbe:
          httpGet: {path: /livez, port: http}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          timeoutSeconds: 5
        resources:
          limits:
            memory: 128Mi
          requests:
            cpu: 5m
            memory: 24Mi
---
# The signer decides and signs for its own signer name alone, and publishes its
# CA in the ConfigMaps of one name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-signer
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [get, list, watch]
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests/approval, certificatesigningrequests/status]
  verbs: [patch]
- apiGroups: [certificates.k8s.io]
  resources: [signers]
  resourceNames: [rbacgate.internal/serving]
  verbs: [approve, sign]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [rbacgate-ca]
  verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-signer
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-signer
subjects:
- kind: ServiceAccount
  name: rbacgate-signer
  namespace: "rbacgate-system"
---
# Never add "create": it cannot be limited by name, and with it the signer could
# obtain the token of any account in this namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbacgate-ca
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [rbacgate-ca]
  verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbacgate-ca
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rbacgate-ca
subjects:
- kind: ServiceAccount
  name: rbacgate-signer
  namespace: "rbacgate-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbacgate-scraper-tls
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [rbacgate-scraper-tls]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbacgate-scraper-tls
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rbacgate-scraper-tls
subjects:
- kind: ServiceAccount
  name: rbacgate-signer
  namespace: "rbacgate-system"
---
# The API server's Service, and Events about objects with no namespace, are both
# kept in "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbacgate-signer
  namespace: default
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- apiGroups: [""]
  resources: [services]
  resourceNames: [kubernetes]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbacgate-signer
  namespace: default
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rbacgate-signer
subjects:
- kind: ServiceAccount
  name: rbacgate-signer
  namespace: "rbacgate-system"
---
# What a gate in front of the control plane may do: ask about its callers, request
# its certificates, and read the metrics of components that authorize again.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-gate
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [create, get, watch]
# This grants nothing. It tells the admission policy rbacgate-sidecar whom to limit.
- apiGroups: [rbacgate.internal]
  resources: [signers]
  resourceNames: [rbacgate.internal/serving]
  verbs: [request]
# The signer's CA, and its list of the scraper's certificates. Both are public.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [rbacgate-ca]
  verbs: [get, list, watch]
- nonResourceURLs: [/metrics, /metrics/resources, /metrics/slis]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-gate
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-gate
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: rbacgate:nodes
---
# Bind this, cluster-wide, to the account of any pod whose gate has --service-name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-sidecar
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [create, get, watch]
# This grants nothing. It tells the admission policy rbacgate-sidecar whom to limit.
- apiGroups: [rbacgate.internal]
  resources: [signers]
  resourceNames: [rbacgate.internal/serving]
  verbs: [request]
# The signer's CA, and its list of the scraper's certificates. Both are public.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [rbacgate-ca]
  verbs: [get, list, watch]
