# The approver and RBAC for gates in static pods. See docs/static-pods.md.
# Rendered from deploy/chart by deploy/render.sh. Change the chart, not this file.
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
