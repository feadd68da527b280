# Adds the rbacgate sidecar to kube-scheduler. Written by `rbacgate install`, which replaces any edit.
spec:
  $setElementOrder/containers:
  - name: kube-scheduler
  - name: rbacgate
  containers:
  - args:
    - --preset=kube-scheduler
    - --node-ip=10.99.0.1,fd00::1
    - --shutdown-timeout=2s
    - --outage-grace=15m
    - --node-name=cp1.example
    - --rotate-certificates
    - --rotate-server-certificates
    - --cert-dir=/var/lib/rbacgate
    - --kubeconfig=/etc/rbacgate/kubeconfig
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
    - mountPath: /var/lib/rbacgate
      name: rbacgate-certs
  volumes:
  - hostPath:
      path: /etc/kubernetes/rbacgate/kube-scheduler
      type: DirectoryOrCreate
    name: rbacgate-config
  - hostPath:
      path: /var/lib/rbacgate/kube-scheduler
      type: DirectoryOrCreate
    name: rbacgate-certs
