# Authority own: gates, their signer and monitors for the Component in this folder.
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
    # Only this level admits the host's network, which is the one privilege that gates use.
    pod-security.kubernetes.io/enforce: privileged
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
  namespace: "monitoring"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: scraper
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rbacgate-control-plane
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rbacgate-signer
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rbacgate-workers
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
  namespace: "monitoring"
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
# A ServiceMonitor can name only a ConfigMap of its own namespace.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rbacgate-ca
  namespace: "monitoring"
  labels:
    app.kubernetes.io/name: rbacgate
---
# A DaemonSet's gate reads its Node once, to tell its internal addresses from public ones.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-node-reader
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- apiGroups: [""]
  resources: [nodes]
  verbs: [get]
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
  name: rbacgate-node-reader
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-node-reader
subjects:
- kind: ServiceAccount
  name: rbacgate-control-plane
  namespace: "rbacgate-system"
- kind: ServiceAccount
  name: rbacgate-workers
  namespace: "rbacgate-system"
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
  namespace: "monitoring"
# Whoever has the scraper's certificate. Only a sidecar's gate asks about it.
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: rbacgate:scraper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-readers
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-metrics-reader
subjects:
- kind: ServiceAccount
  name: "prometheus-k8s"
  namespace: "monitoring"
---
# What Prometheus needs to find our targets. kube-prometheus's may look in only three namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbacgate-discovery
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- apiGroups: [""]
  resources: [services, endpoints, pods]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbacgate-discovery
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rbacgate-discovery
subjects:
- kind: ServiceAccount
  name: "prometheus-k8s"
  namespace: "monitoring"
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
- kind: ServiceAccount
  name: rbacgate-control-plane
  namespace: "rbacgate-system"
- kind: ServiceAccount
  name: rbacgate-workers
  namespace: "rbacgate-system"
---
apiVersion: v1
kind: Service
metadata:
  name: rbacgate-etcd
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: "etcd"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: gate
    app.kubernetes.io/name: rbacgate
    rbacgate/nodes: control-plane
  ports:
  - name: https
    port: 2381
    targetPort: 2381
---
apiVersion: v1
kind: Service
metadata:
  name: rbacgate-kube-controller-manager
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: "kube-controller-manager"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: gate
    app.kubernetes.io/name: rbacgate
    rbacgate/nodes: control-plane
  ports:
  - name: https
    port: 10257
    targetPort: 10257
---
apiVersion: v1
kind: Service
metadata:
  name: rbacgate-kube-proxy
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: "kube-proxy"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: gate
    app.kubernetes.io/name: rbacgate
  ports:
  - name: https
    port: 10249
    targetPort: 10249
---
apiVersion: v1
kind: Service
metadata:
  name: rbacgate-kube-scheduler
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: "kube-scheduler"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: gate
    app.kubernetes.io/name: rbacgate
    rbacgate/nodes: control-plane
  ports:
  - name: https
    port: 10259
    targetPort: 10259
---
apiVersion: v1
kind: Service
metadata:
  name: rbacgate
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: "gate"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: gate
    app.kubernetes.io/name: rbacgate
  ports:
  - name: https
    port: 6481
    targetPort: 6481
---
apiVersion: v1
kind: Service
metadata:
  name: rbacgate-signer
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    app.kubernetes.io/component: "signer"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: signer
    app.kubernetes.io/name: rbacgate
  ports:
  - name: http
    port: 8080
    targetPort: 8080
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rbacgate-control-plane
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/component: gate
    app.kubernetes.io/name: rbacgate
    rbacgate/nodes: control-plane
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: gate
      app.kubernetes.io/name: rbacgate
      rbacgate/nodes: control-plane
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # The old gate must let go of the node's ports before the new one starts.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/component: gate
        app.kubernetes.io/name: rbacgate
        rbacgate/nodes: control-plane
    spec:
      serviceAccountName: rbacgate-control-plane
      hostNetwork: true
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
              - key: kubernetes.io/os
                operator: In
                values:
                - linux
      tolerations:
      - operator: Exists
      containers:
      - name: rbacgate
        image: "localhost/rbacgate:dev"
        imagePullPolicy: IfNotPresent
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        args:
        - "--preset=etcd:2381"
        - "--preset=kube-controller-manager:10257"
        - "--preset=kube-proxy:10249"
        - "--preset=kube-scheduler:10259"
        - "--node-name=$(NODE_NAME)"
        - "--node-ip=$(NODE_IPS)"
        - "--proxy-endpoints-port=6481"
        - "--rotate-server-certificates"
        - "--cert-dir=/var/lib/rbacgate"
        - "--certificate-lifetime=720h"
        - "--serving-signer-name=rbacgate.internal/serving"
        - "--signer-namespace=rbacgate-system"
        - "--internal-ips-only"
        - "--outage-grace=15m"
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        - name: NODE_IPS
          valueFrom:
            fieldRef: {fieldPath: status.hostIPs}
        # The components' pods declare their ports, and declaring those again would
        # make this pod unschedulable. This one keeps two gates off one node.
        ports:
        - name: https
          containerPort: 6481
          hostPort: 6481
        livenessProbe:
          httpGet: {path: /livez, port: https, scheme: HTTPS}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: https, scheme: HTTPS}
          timeoutSeconds: 5
        resources:
          limits:
            memory: 128Mi
          requests:
            cpu: 5m
            memory: 24Mi
        volumeMounts:
        - {name: certificates, mountPath: /var/lib/rbacgate}
      volumes:
      # Keys outlive a container's restart, and are not written to the node's disk.
      - name: certificates
        emptyDir: {medium: Memory, sizeLimit: 1Mi}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rbacgate-workers
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/component: gate
    app.kubernetes.io/name: rbacgate
    rbacgate/nodes: workers
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: gate
      app.kubernetes.io/name: rbacgate
      rbacgate/nodes: workers
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # The old gate must let go of the node's ports before the new one starts.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/component: gate
        app.kubernetes.io/name: rbacgate
        rbacgate/nodes: workers
    spec:
      serviceAccountName: rbacgate-workers
      hostNetwork: true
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
                operator: DoesNotExist
              - key: kubernetes.io/os
                operator: In
                values:
                - linux
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      tolerations:
      - operator: Exists
      containers:
      - name: rbacgate
        image: "localhost/rbacgate:dev"
        imagePullPolicy: IfNotPresent
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        args:
        - "--preset=kube-proxy:10249"
        - "--node-name=$(NODE_NAME)"
        - "--node-ip=$(NODE_IPS)"
        - "--proxy-endpoints-port=6481"
        - "--rotate-server-certificates"
        - "--cert-dir=/var/lib/rbacgate"
        - "--certificate-lifetime=720h"
        - "--serving-signer-name=rbacgate.internal/serving"
        - "--signer-namespace=rbacgate-system"
        - "--internal-ips-only"
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        - name: NODE_IPS
          valueFrom:
            fieldRef: {fieldPath: status.hostIPs}
        # The components' pods declare their ports, and declaring those again would
        # make this pod unschedulable. This one keeps two gates off one node.
        ports:
        - name: https
          containerPort: 6481
          hostPort: 6481
        livenessProbe:
          httpGet: {path: /livez, port: https, scheme: HTTPS}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: https, scheme: HTTPS}
          timeoutSeconds: 5
        resources:
          limits:
            memory: 128Mi
          requests:
            cpu: 5m
            memory: 24Mi
        volumeMounts:
        - {name: certificates, mountPath: /var/lib/rbacgate}
      volumes:
      # Keys outlive a container's restart, and are not written to the node's disk.
      - name: certificates
        emptyDir: {medium: Memory, sizeLimit: 1Mi}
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
        - "--scraper-secret=monitoring/rbacgate-scraper-tls"
        - "--trusted-service-accounts=rbacgate-system/rbacgate-control-plane,rbacgate-system/rbacgate-workers"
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
  namespace: "monitoring"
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
  namespace: "monitoring"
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-control-plane
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-gate
subjects:
- kind: ServiceAccount
  name: rbacgate-control-plane
  namespace: "rbacgate-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-workers
  labels:
    app.kubernetes.io/name: rbacgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbacgate-sidecar
subjects:
- kind: ServiceAccount
  name: rbacgate-workers
  namespace: "rbacgate-system"
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: rbacgate
  namespace: "monitoring"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  groups:
  - name: rbacgate
    rules:
    - alert: RbacgateDown
      annotations:
        description: The gate at {{ $labels.instance }} is down, has no trusted certificate,
          or refuses Prometheus. `rbacgate check` says which.
        summary: A gate cannot be scraped.
      expr: up{job="rbacgate"} == 0
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateNotScraped
      annotations:
        description: Prometheus does not select the monitors, or may not list endpoints
          in rbacgate's namespace (see monitoring.readers). Or the monitors were dropped
          while their CA or certificate was empty; change a label on them.
        summary: Prometheus has no gate among its targets.
      expr: absent(up{job="rbacgate"})
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateCertificateExpiring
      annotations:
        description: The {{ $labels.usage }} certificate of the gate at {{ $labels.instance
          }} expires in {{ $value | humanizeDuration }}. If it is from a file, replace
          it, or in a static pod run `rbacgate install` again. Otherwise the gate's
          log says what stops its renewal.
        summary: A gate's certificate has not been renewed.
      expr: |
        rbacgate_certificate_expiry_timestamp_seconds{source!="self-signed"} - time()
          < clamp_max(0.085 * (rbacgate_certificate_expiry_timestamp_seconds - rbacgate_certificate_issued_timestamp_seconds), 30 * 86400)
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateSelfSigned
      annotations:
        description: Scrapers cannot verify the gate at {{ $labels.instance }}. `rbacgate
          check` gives the state of its certificate request.
        summary: A gate still serves a self-signed certificate.
      expr: rbacgate_certificate_expiry_timestamp_seconds{usage="serving", source="self-signed"}
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateReviewsFailing
      annotations:
        description: '{{ $value | humanizePercentage }} of the token and access reviews
          of the gate at {{ $labels.instance }} fail. Its log says whether the API server
          or its own RBAC is the cause.'
        summary: A gate gets no answers from the API server.
      expr: |
        sum without (kind, result) (rate(rbacgate_reviews_total{result="error"}[5m]))
          / sum without (kind, result) (rate(rbacgate_reviews_total{result!="throttled"}[5m])) > 0.1
      for: 10m
      labels:
        severity: warning
    - alert: RbacgateServingOnGrace
      annotations:
        description: The gate at {{ $labels.instance }} cannot reach the API server.
          Scrapes through it fail once --outage-grace is over.
        summary: A gate admits callers on old decisions.
      expr: sum without (kind, result) (rate(rbacgate_cache_lookups_total{result="grace"}[3m]))
        > 0
      for: 5m
      labels:
        severity: warning
    - alert: RbacgateListenerDown
      annotations:
        description: The gate at {{ $labels.instance }} does not serve {{ $labels.listener
          }}, which is down, absent, or not bound to loopback.
        summary: A gate does not hold one of its ports.
      expr: rbacgate_listener_up == 0
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateUpstreamFailing
      annotations:
        description: '{{ $value | humanizePercentage }} of the allowed requests for
          {{ $labels.listener }} at {{ $labels.instance }} fail. The upstream is down,
          hangs or refuses the gate; the gate''s log says which.'
        summary: The upstream of a gate fails most requests.
      expr: |
        sum without (route, decision, code) (rate(rbacgate_requests_total{decision="allowed", code=~"401|403|499|5.."}[5m]))
          / sum without (route, decision, code) (rate(rbacgate_requests_total{decision="allowed"}[5m])) > 0.5
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateIssuerDown
      annotations:
        description: It is down, not ready or not scraped. Running gates go on serving,
          but one that restarts gets no certificate. `rbacgate check` says more.
        summary: Neither a signer nor an approver is ready.
      expr: absent(rbacgate_signer_ready == 1 or rbacgate_approver_ready == 1)
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateCAUnusable
      annotations:
        description: The CA in the Secret rbacgate-ca is {{ $labels.state }}. The signer's
          log gives the fix.
        summary: The signer has no CA to sign with.
      expr: rbacgate_signer_ca_state{state!="ready"} == 1
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateCAExpiring
      annotations:
        description: The CA expires in {{ $value | humanizeDuration }}, and every gate's
          certificate with it. Empty the Secret rbacgate-ca for a new one, or put another
          CA in it.
        summary: The signer's CA is near its end.
      expr: rbacgate_signer_ca_expiration_timestamp_seconds - time() < 30 * 86400
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateCAReplaced
      annotations:
        description: If nobody meant that, restore the Secret rbacgate-ca from its backup.
          Otherwise scrapers with a copy of the old CA lose each gate as it renews.
        summary: The signer's CA was replaced before it expired.
      expr: |
        (min by (cluster, job) (min_over_time(rbacgate_signer_ca_expiration_timestamp_seconds[1d])) > time())
          < max by (cluster, job) (max_over_time(rbacgate_signer_ca_expiration_timestamp_seconds[1d]))
      labels:
        severity: warning
    - alert: RbacgateScraperCertificateStale
      annotations:
        description: Scrapes fail once the Secret rbacgate-scraper-tls has no valid
          certificate. The signer's log gives the fix.
        summary: The scraper's certificate is missing, or has not been renewed.
      expr: rbacgate_signer_scraper_certificate_expiration_timestamp_seconds - time()
        < 25 * 86400
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateWatchFailing
      annotations:
        description: The gate at {{ $labels.instance }} will not learn that a scraper's
          certificate is new or revoked, or that a CA is dropped. Its log says whether
          the API server or its own RBAC is the cause.
        summary: A gate cannot watch the signer's ConfigMap.
      expr: last_over_time(rbacgate_signer_watch_up[1h]) == 0
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateBundleStale
      annotations:
        description: The signer cannot update {{ $value }} ConfigMaps named rbacgate-ca.
          Its log names them.
        summary: Some scrapers do not get the signer's CA.
      expr: rbacgate_signer_stale_configmaps > 0
      for: 15m
      labels:
        severity: warning
    - alert: RbacgateRequestsPending
      annotations:
        description: The signer or approver holds {{ $value }} certificate requests
          until a setting, a Node or a Service changes. `rbacgate check` says what is
          missing.
        summary: Gates wait for their certificates.
      expr: rbacgate_signer_pending_requests > 0 or rbacgate_approver_pending_requests
        > 0
      for: 15m
      labels:
        severity: warning
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbacgate-etcd
  namespace: "monitoring"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  namespaceSelector:
    matchNames: ["rbacgate-system"]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: ["etcd"]}
  endpoints:
  - path: "/metrics"
    interval: "30s"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "kube-etcd"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbacgate-kube-controller-manager
  namespace: "monitoring"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  namespaceSelector:
    matchNames: ["rbacgate-system"]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: ["kube-controller-manager"]}
  endpoints:
  - path: "/metrics"
    interval: "30s"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "kube-controller-manager"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
  - path: "/metrics/slis"
    interval: "30s"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "kube-controller-manager"}
    # Otherwise two targets would write the same series, such as up.
    - {action: replace, targetLabel: metrics_path, replacement: "/metrics/slis"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbacgate-kube-proxy
  namespace: "monitoring"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  namespaceSelector:
    matchNames: ["rbacgate-system"]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: ["kube-proxy"]}
  endpoints:
  - path: "/metrics"
    interval: "30s"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "kube-proxy"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
  - path: "/metrics/slis"
    interval: "30s"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "kube-proxy"}
    # Otherwise two targets would write the same series, such as up.
    - {action: replace, targetLabel: metrics_path, replacement: "/metrics/slis"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbacgate-kube-scheduler
  namespace: "monitoring"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  namespaceSelector:
    matchNames: ["rbacgate-system"]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: ["kube-scheduler"]}
  endpoints:
  - path: "/metrics"
    interval: "30s"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "kube-scheduler"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
  - path: "/metrics/slis"
    interval: "30s"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "kube-scheduler"}
    # Otherwise two targets would write the same series, such as up.
    - {action: replace, targetLabel: metrics_path, replacement: "/metrics/slis"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbacgate
  namespace: "monitoring"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  namespaceSelector:
    matchNames: ["rbacgate-system"]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: ["gate"]}
  endpoints:
  - path: "/metrics"
    interval: "30s"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "rbacgate"}
    port: https
    scheme: https
    tlsConfig:
      ca:
        configMap: {name: rbacgate-ca, key: ca.crt}
      cert:
        secret: {name: rbacgate-scraper-tls, key: tls.crt}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbacgate-signer
  namespace: "monitoring"
  labels: {"app.kubernetes.io/name":"rbacgate"}
spec:
  namespaceSelector:
    matchNames: ["rbacgate-system"]
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
    matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: ["signer"]}
  endpoints:
  - path: "/metrics"
    interval: "30s"
    relabelings:
    - {action: replace, targetLabel: job, replacement: "rbacgate-signer"}
    port: http
