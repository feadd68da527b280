# The rest of the last release's values, with the authority own. See values.yaml.
global: {imageRegistry: mirror.example, imagePullSecrets: [global-pull]}
endpoints: [{name: my-endpoint, port: 21006, path: /my/metrics, nodes: workers}]
authorizeBy: component
certificates: {authority: own}
daemonSets:
  externalIPs: true
  auditLog: true
  extraEnv: [{name: GATE_ENV}]
  extraVolumes: [{name: gate-volume}]
  extraVolumeMounts: [{mountPath: /gate-mount}]
  controlPlane:
    cacheTTL: {token: 82m, authorized: 83m, unauthorized: 84s}
    labels: {a: set-label}
    annotations: {a: set-annotation}
    podLabels: {a: pod-label}
    podAnnotations: {a: pod-annotation}
    tolerations: [{key: my-taint}]
    affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: my-rack}]}}
  workers:
    cacheTTL: {token: 85m}
signer:
  createSecret: true
  replicas: 192
  nodeSelector: {pool: chosen-signers}
  allowedCIDRs: [10.86.0.0/16]
  deniedCIDRs: [10.86.0.1/32]
  allowedDNSNames: ["{node}.own.example.com"]
  extraArgs: [--log-format=json]
  extraEnv: [{name: SIGNER_ENV}]
  extraVolumes: [{name: signer-volume}]
  extraVolumeMounts: [{mountPath: /signer-mount}]
  resources:
    requests: {cpu: 87m, memory: 88Mi}
    limits: {memory: 189Mi}
flowSchema: {enabled: true, priorityLevel: my-level}
monitoring:
  namespace: my-monitoring
  readers: [{namespace: reader-namespace, name: my-reader}]
  serviceMonitors: {enabled: true, relabelings: [{targetLabel: my_target}], metricRelabelings: [{targetLabel: my_metric}]}
  dashboard: {enabled: true, namespace: my-grafana}
