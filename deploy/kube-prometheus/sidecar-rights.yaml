# The sidecars ask the signer for their certificates, and read its list of scrapers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbacgate-kube-prometheus
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rbacgate-sidecar}
subjects:
- {kind: ServiceAccount, name: blackbox-exporter, namespace: monitoring}
- {kind: ServiceAccount, name: kube-state-metrics, namespace: monitoring}
- {kind: ServiceAccount, name: node-exporter, namespace: monitoring}
- {kind: ServiceAccount, name: prometheus-operator, namespace: monitoring}
