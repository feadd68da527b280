# Values for the chart prometheus-node-exporter, in the namespace monitoring; see ../README.md.
# They put rbacgate where that chart would put kube-rbac-proxy.
kubeRBACProxy:
  enabled: true
  image: {registry: localhost, repository: rbacgate, tag: dev}
  extraArgs:
  - --service-name=node-exporter-gate
  - --signer-namespace=rbacgate-system
  resources:
    requests: {cpu: 10m, memory: 20Mi}
    limits: {memory: 40Mi}
  containerSecurityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}

prometheus:
  monitor:
    enabled: true
    scheme: https
    bearerTokenFile: ""
    tlsConfig:
      serverName: node-exporter-gate.monitoring.svc
      insecureSkipVerify: false
      ca: {configMap: {name: rbacgate-ca, key: ca.crt}}
      cert: {secret: {name: rbacgate-scraper-tls, key: tls.crt}}
      keySecret: {name: rbacgate-scraper-tls, key: tls.key}

extraManifests:
# The chart's own Service is named after the release, which the values above cannot know.
- |
  {{- $name := printf "node-exporter-gate.%s.svc" (include "prometheus-node-exporter.namespace" .) }}
  {{- if ne $name .Values.prometheus.monitor.tlsConfig.serverName }}
    {{- fail (print "in this namespace, set prometheus.monitor.tlsConfig.serverName to " $name) }}
  {{- end }}
  apiVersion: v1
  kind: Service
  metadata:
    name: node-exporter-gate
    namespace: {{ include "prometheus-node-exporter.namespace" . | quote }}
  spec:
    clusterIP: None
    selector: {{ include "prometheus-node-exporter.selectorLabels" . | fromYaml | toJson }}
    ports:
    - {name: https, port: {{ .Values.service.port }}}
- |
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata:
    name: {{ include "prometheus-node-exporter.fullname" . }}-gate
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rbacgate-sidecar}
  subjects:
  - kind: ServiceAccount
    name: {{ include "prometheus-node-exporter.serviceAccountName" . | quote }}
    namespace: {{ include "prometheus-node-exporter.namespace" . | quote }}
# The chart has its proxy ask for this permission, and not for /metrics.
- |
  apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata:
    name: node-exporter-gate
    namespace: {{ include "prometheus-node-exporter.namespace" . | quote }}
  rules:
  - apiGroups: [""]
    resources: [services/{{ include "prometheus-node-exporter.fullname" . }}]
    verbs: [get]
- |
  apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata:
    name: node-exporter-gate
    namespace: {{ include "prometheus-node-exporter.namespace" . | quote }}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-exporter-gate}
  subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "rbacgate:scraper"}
