apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web, namespace: shop}
---
# The gate asks the API server about callers, and the signer for its certificate.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: shop-web}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rbacgate-sidecar}
subjects:
- {kind: ServiceAccount, name: web, namespace: shop}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop, labels: {app: web}}
spec:
  selector: {app: web}
  ports:
  - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      serviceAccountName: web
      containers:
      # It must listen on 127.0.0.1:8080 alone, or callers can go round the gate.
      - name: app
        image: localhost/app:dev
        # The application's own /readyz, through the gate.
        readinessProbe:
          httpGet: {path: /readyz, port: 8443, scheme: HTTPS}
        lifecycle:
          preStop: {sleep: {seconds: 10}} # Longer than the gate's, so that its last requests are answered.
      - name: rbacgate
        image: localhost/rbacgate:dev
        args:
        - --secure-listen-address=:8443
        - --upstream=http://127.0.0.1:8080
        - --service-name=web
        - --signer-namespace=rbacgate-system # Accept the monitors' certificate.
        - --proxy-endpoints-port=8444
        ports:
        - {name: https, containerPort: 8443}
        # Passes once the gate has its certificate.
        readinessProbe:
          httpGet: {path: /readyz, port: 8444, scheme: HTTPS}
        lifecycle:
          preStop: {sleep: {seconds: 5}} # Keeps serving until the Service stops sending requests here.
        resources:
          requests: {cpu: 5m, memory: 24Mi}
          limits: {memory: 128Mi}
        securityContext:
          runAsNonRoot: true
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
