# Adds the rbacgate sidecar to kube-apiserver. Written by `rbacgate install`, which replaces any edit.
# It also turns anonymous requests off, so joins by token discovery stop working.
spec:
  $setElementOrder/containers:
  - name: kube-apiserver
  - name: rbacgate
  containers:
  - args:
    - --anonymous-auth=false
    livenessProbe:
      httpGet: null
      tcpSocket:
        host: 127.0.0.1
        port: 6443
    name: kube-apiserver
    readinessProbe:
      httpGet:
        host: 10.99.0.1
        port: 6480
    startupProbe:
      httpGet: null
      tcpSocket:
        host: 127.0.0.1
        port: 6443
  - args:
    - --preset=kube-apiserver-health
    - --node-ip=10.99.0.1,fd00::1
    - --shutdown-timeout=2s
    - --upstream-client-cert-file=/etc/rbacgate/health.pem
    - --upstream-client-key-file=/etc/rbacgate/health.pem
    image: localhost/rbacgate:dev
    imagePullPolicy: IfNotPresent
    name: rbacgate
    resources:
      limits:
        memory: 64Mi
      requests:
        cpu: 5m
        memory: 24Mi
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsGroup: 65532
      runAsNonRoot: true
      runAsUser: 65532
    volumeMounts:
    - mountPath: /etc/rbacgate
      name: rbacgate-config
      readOnly: true
  volumes:
  - hostPath:
      path: /etc/kubernetes/rbacgate/kube-apiserver
      type: DirectoryOrCreate
    name: rbacgate-config
