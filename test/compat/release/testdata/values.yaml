# Values of the last release's chart, for the authority cluster. Each switch is on, and each other
# value is one that appears in the manifests only if it took effect.
image: {repository: registry.example/gate, tag: v9.8.7, pullPolicy: Never, pullSecrets: [pull-from-here]}
createNamespace: true
priorityClassName: very-important
presets:
  kube-scheduler: {enabled: true, port: 21001}
  kube-controller-manager: {enabled: true, port: 21002}
  etcd: {enabled: true, port: 21003}
  kube-proxy: {enabled: true, port: 21004}
daemonSets:
  enabled: true
  port: 21005
  extraArgs: [--max-connections=777]
  resources:
    requests: {cpu: 71m, memory: 72Mi}
    limits: {memory: 173Mi}
  controlPlane: {outageGrace: 74m}
  workers:
    enabled: true
    nodeSelector: {pool: chosen-workers}
certificates:
  authority: cluster
  servingSignerName: example.com/serving
  clientSignerName: example.com/client
  lifetime: 75h
  servingDNSName: gates.example.com
approver:
  enabled: true
  replicas: 191
  extraEnv: [{name: APPROVER_ENV}]
  extraVolumes: [{name: approver-volume}]
  extraVolumeMounts: [{mountPath: /approver-mount}]
  allowedCIDRs: [10.76.0.0/16]
  deniedCIDRs: [10.76.0.1/32]
  allowedDNSNames: ["{node}.nodes.example.com"]
  extraArgs: [--log-format=json]
  resources:
    requests: {cpu: 77m, memory: 78Mi}
    limits: {memory: 179Mi}
monitoring:
  labels: {release: my-prometheus}
  services: {enabled: true}
  serviceMonitors: {enabled: true, interval: 81s, components: true, tokenSecret: my-scrape-token}
  prometheusRule: {enabled: true}
  dashboard: {enabled: true}
