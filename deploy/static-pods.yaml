# Authority cluster: the approver and RBAC for gates in static pods.
# Rendered from deploy/chart by deploy/render.sh. Change the chart, not this file.
---
# RBAC can limit an approver to a signer, but not to requesters. With this
# policy, the approver's token is of no use without a gate's credential as well.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rbacgate-approver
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
      resources: [certificatesigningrequests/approval]
      operations: [UPDATE]
  matchConditions:
  - name: by-the-approver
    expression: request.userInfo.username == 'system:serviceaccount:rbacgate-system:rbacgate-approver'
  variables:
  - name: user
    expression: oldObject.spec.?username.orValue('')
  - name: groups
    expression: oldObject.spec.?groups.orValue([])
  validations:
  - expression: >-
      (variables.user.startsWith('rbacgate:node:') && 'rbacgate:nodes' in variables.groups) ||
      (variables.user.startsWith('system:bootstrap:') && 'system:bootstrappers:rbacgate' in variables.groups)
    reason: Forbidden
    message: the rbacgate approver may decide only requests that a gate made
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rbacgate-approver
  labels:
    app.kubernetes.io/name: rbacgate
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: rbacgate-approver
  validationActions: [Deny]
---
# Whoever can create pods here can act as the approver, and is thereby a cluster administrator.
apiVersion: v1
kind: Namespace
metadata:
  name: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    pod-security.kubernetes.io/enforce: restricted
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
  name: rbacgate-approver
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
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
  name: rbacgate-approver
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/component: approver
    app.kubernetes.io/name: rbacgate
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: approver
      app.kubernetes.io/name: rbacgate
  template:
    metadata:
      labels:
        app.kubernetes.io/component: approver
        app.kubernetes.io/name: rbacgate
    spec:
      serviceAccountName: rbacgate-approver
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
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      containers:
      - name: approver
        image: "localhost/rbacgate:dev"
        imagePullPolicy: IfNotPresent
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        args:
        - "approver"
        - "--health-listen-address=:8080"
        - "--max-lifetime=720h"
        - "--serving-signer-name=kubernetes.io/kubelet-serving"
        - "--client-signer-name=kubernetes.io/kube-apiserver-client"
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
# Approving for the client signer is as strong as cluster-admin. The admission
# policy rbacgate-approver narrows it to requests that gates made.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-approver
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [get, list, watch]
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests/approval]
  verbs: [patch]
- apiGroups: [certificates.k8s.io]
  resources: [signers]
  resourceNames:
  - "kubernetes.io/kube-apiserver-client"
  - "kubernetes.io/kubelet-serving"
  verbs: [approve]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [networking.k8s.io]
  resources: [servicecidrs]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-approver
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-approver
subjects:
- kind: ServiceAccount
  name: rbacgate-approver
  namespace: "rbacgate-system"
---
# The API server's own addresses, and Events about objects with no namespace,
# are both kept in "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbacgate-approver
  namespace: default
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- apiGroups: [""]
  resources: [services]
  resourceNames: [kubernetes]
  verbs: [get]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbacgate-approver
  namespace: default
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rbacgate-approver
subjects:
- kind: ServiceAccount
  name: rbacgate-approver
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
# What a gate may do before it has its client certificate: ask for it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-bootstrap
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [create, get, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-bootstrap
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-bootstrap
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:bootstrappers:rbacgate
