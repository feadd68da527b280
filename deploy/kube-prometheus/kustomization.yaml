# Add this to kube-prometheus's own manifests; ../README.md shows how.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- rbacgate.yaml
- sidecar-rights.yaml

patches:
# Each sidecar keeps its name, arguments, ports and limits, so that its Service and
# NetworkPolicy still fit. "test" stops the build if kube-prometheus has moved one.
- target: {kind: Deployment, name: blackbox-exporter, namespace: monitoring}
  patch: |
    - {op: test, path: /spec/template/spec/containers/2/name, value: kube-rbac-proxy}
    - {op: replace, path: /spec/template/spec/containers/2/image, value: "localhost/rbacgate:dev"}
    - {op: add, path: /spec/template/spec/containers/2/args/-, value: --service-name=blackbox-exporter}
    - {op: add, path: /spec/template/spec/containers/2/args/-, value: --signer-namespace=rbacgate-system}
- target: {kind: Deployment, name: kube-state-metrics, namespace: monitoring}
  patch: |
    - {op: test, path: /spec/template/spec/containers/1/name, value: kube-rbac-proxy-main}
    - {op: replace, path: /spec/template/spec/containers/1/image, value: "localhost/rbacgate:dev"}
    - {op: add, path: /spec/template/spec/containers/1/args/-, value: --service-name=kube-state-metrics}
    - {op: add, path: /spec/template/spec/containers/1/args/-, value: --signer-namespace=rbacgate-system}
    - {op: test, path: /spec/template/spec/containers/2/name, value: kube-rbac-proxy-self}
    - {op: replace, path: /spec/template/spec/containers/2/image, value: "localhost/rbacgate:dev"}
    - {op: add, path: /spec/template/spec/containers/2/args/-, value: --service-name=kube-state-metrics}
    - {op: add, path: /spec/template/spec/containers/2/args/-, value: --signer-namespace=rbacgate-system}
- target: {kind: DaemonSet, name: node-exporter, namespace: monitoring}
  patch: |
    - {op: test, path: /spec/template/spec/containers/1/name, value: kube-rbac-proxy}
    - {op: replace, path: /spec/template/spec/containers/1/image, value: "localhost/rbacgate:dev"}
    - {op: add, path: /spec/template/spec/containers/1/args/-, value: --service-name=node-exporter}
    - {op: add, path: /spec/template/spec/containers/1/args/-, value: --signer-namespace=rbacgate-system}
- target: {kind: Deployment, name: prometheus-operator, namespace: monitoring}
  patch: |
    - {op: test, path: /spec/template/spec/containers/1/name, value: kube-rbac-proxy}
    - {op: replace, path: /spec/template/spec/containers/1/image, value: "localhost/rbacgate:dev"}
    - {op: add, path: /spec/template/spec/containers/1/args/-, value: --service-name=prometheus-operator}
    - {op: add, path: /spec/template/spec/containers/1/args/-, value: --signer-namespace=rbacgate-system}

# Their monitors verify them, and show the scraper's certificate in place of Prometheus's token.
- target: {kind: ServiceMonitor, name: blackbox-exporter|kube-state-metrics|node-exporter|prometheus-operator, namespace: monitoring}
  patch: |
    - {op: remove, path: /spec/endpoints/0/bearerTokenFile}
    - op: replace
      path: /spec/endpoints/0/tlsConfig
      value:
        ca: {configMap: {name: rbacgate-ca, key: ca.crt}}
        cert: {secret: {name: rbacgate-scraper-tls, key: tls.crt}}
        keySecret: {name: rbacgate-scraper-tls, key: tls.key}
- target: {kind: ServiceMonitor, name: blackbox-exporter, namespace: monitoring}
  patch: |
    - {op: add, path: /spec/endpoints/0/tlsConfig/serverName, value: blackbox-exporter.monitoring.svc}
- target: {kind: ServiceMonitor, name: kube-state-metrics, namespace: monitoring}
  patch: |
    - {op: add, path: /spec/endpoints/0/tlsConfig/serverName, value: kube-state-metrics.monitoring.svc}
    - {op: remove, path: /spec/endpoints/1/bearerTokenFile}
    - {op: copy, from: /spec/endpoints/0/tlsConfig, path: /spec/endpoints/1/tlsConfig}
- target: {kind: ServiceMonitor, name: node-exporter, namespace: monitoring}
  patch: |
    - {op: add, path: /spec/endpoints/0/tlsConfig/serverName, value: node-exporter.monitoring.svc}
- target: {kind: ServiceMonitor, name: prometheus-operator, namespace: monitoring}
  patch: |
    - {op: add, path: /spec/endpoints/0/tlsConfig/serverName, value: prometheus-operator.monitoring.svc}

# Our monitors of these two take the names of kube-prometheus's. `kubectl apply` deletes
# nothing, so the old ones would otherwise go on sending Prometheus's token to the nodes.
- target: {kind: ServiceMonitor, name: kube-scheduler|kube-controller-manager, namespace: monitoring}
  patch: |
    $patch: delete
    apiVersion: monitoring.coreos.com/v1
    kind: ServiceMonitor
    metadata: {name: each}
- target: {kind: ServiceMonitor, name: rbacgate-kube-scheduler}
  patch: |
    - {op: replace, path: /metadata/name, value: kube-scheduler}
- target: {kind: ServiceMonitor, name: rbacgate-kube-controller-manager}
  patch: |
    - {op: replace, path: /metadata/name, value: kube-controller-manager}
