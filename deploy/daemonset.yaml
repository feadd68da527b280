# Gates as DaemonSets, with their approver and RBAC. See docs/install.md.
# Rendered from deploy/chart by deploy/render.sh. Change the chart, not this file.
---
# Whoever can create pods here can act as the approver, and is thereby a cluster administrator.
apiVersion: v1
kind: Namespace
metadata:
  name: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
    # Only this level admits the host's network, which is the one privilege that gates use.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rbacgate
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rbacgate-approver
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
---
# Bind this to your scraper.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbacgate-metrics-reader
  labels:
    app.kubernetes.io/name: rbacgate
rules:
- nonResourceURLs: [/metrics, /metrics/resources, /metrics/slis]
  verbs: [get]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rbacgate-control-plane
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
      app.kubernetes.io/component: gate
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
        app.kubernetes.io/name: rbacgate
        app.kubernetes.io/component: gate
        rbacgate/nodes: control-plane
    spec:
      serviceAccountName: rbacgate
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
              - {key: node-role.kubernetes.io/control-plane, operator: Exists}
              - {key: kubernetes.io/os, operator: In, values: [linux]}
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
        - "--rotate-certificates"
        - "--rotate-server-certificates"
        - "--cert-dir=/var/lib/rbacgate"
        - "--serving-signer-name=kubernetes.io/kubelet-serving"
        - "--client-signer-name=kubernetes.io/kube-apiserver-client"
        - "--certificate-lifetime=720h"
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
            memory: 64Mi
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
    app.kubernetes.io/name: rbacgate
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
      app.kubernetes.io/component: gate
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
        app.kubernetes.io/name: rbacgate
        app.kubernetes.io/component: gate
        rbacgate/nodes: workers
    spec:
      serviceAccountName: rbacgate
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
              - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
              - {key: kubernetes.io/os, operator: In, values: [linux]}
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
        - "--rotate-certificates"
        - "--rotate-server-certificates"
        - "--cert-dir=/var/lib/rbacgate"
        - "--serving-signer-name=kubernetes.io/kubelet-serving"
        - "--client-signer-name=kubernetes.io/kube-apiserver-client"
        - "--certificate-lifetime=720h"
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
            memory: 64Mi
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
  name: rbacgate-approver
  namespace: "rbacgate-system"
  labels:
    app.kubernetes.io/name: rbacgate
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rbacgate
      app.kubernetes.io/component: approver
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rbacgate
        app.kubernetes.io/component: approver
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
      # Its token must never reach a worker, and a kubelet cannot give itself this label.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: CriticalAddonsOnly, operator: Exists}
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
        - "--serving-signer-name=kubernetes.io/kubelet-serving"
        - "--client-signer-name=kubernetes.io/kube-apiserver-client"
        - "--max-lifetime=720h"
        - "--trusted-service-accounts=rbacgate-system/rbacgate"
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
