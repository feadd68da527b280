# Values for kube-prometheus-stack that put a gate before its two exporters; see ../README.md.
# Made by deploy/render.sh from the files of their own charts. Change those, not this file.
prometheus-node-exporter:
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
kube-state-metrics:
  kubeRBACProxy: {enabled: false}
  extraArgs: [--host=127.0.0.1]
  selfMonitor: {telemetryHost: 127.0.0.1}
  startupProbe: {httpGet: {scheme: https}}
  livenessProbe: {httpGet: {scheme: https}}
  readinessProbe: {httpGet: {scheme: https}}

  containers:
  - name: rbacgate
    image: localhost/rbacgate:dev
    args:
    - --config-file=/etc/rbacgate/config.yaml
    - --node-ip=$(POD_IPS)
    - --service-name=kube-state-metrics-gate
    - --signer-namespace=rbacgate-system
    env:
    - {name: POD_IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}
    volumeMounts:
    - {name: rbacgate, mountPath: /etc/rbacgate, readOnly: true}
    resources:
      requests: {cpu: 20m, memory: 20Mi}
      limits: {memory: 40Mi}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
  volumes:
  - {name: rbacgate, configMap: {name: kube-state-metrics-gate}}

  prometheus:
    monitor:
      enabled: true
      http: &verified
        scheme: https
        bearerTokenFile: ""
        tlsConfig:
          serverName: kube-state-metrics-gate.monitoring.svc
          insecureSkipVerify: false
          ca: {configMap: {name: rbacgate-ca, key: ca.crt}}
          cert: {secret: {name: rbacgate-scraper-tls, key: tls.crt}}
          keySecret: {name: rbacgate-scraper-tls, key: tls.key}
      metrics: *verified

  extraManifests:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: kube-state-metrics-gate
      namespace: '{{ include "kube-state-metrics.namespace" . }}'
    data:
      config.yaml: |
        {{ $namespace := include "kube-state-metrics.namespace" . }}
        {{- $name := include "kube-state-metrics.fullname" . }}
        {{- $resource := dict "apiVersion" "v1" "resource" "services" "subresource" $name "namespace" $namespace "name" $name }}
        {{- $serverName := printf "kube-state-metrics-gate.%s.svc" $namespace }}
        {{- range list .Values.prometheus.monitor.http .Values.prometheus.monitor.metrics }}
          {{- if ne $serverName .tlsConfig.serverName }}
            {{- fail (print "in this namespace, set tlsConfig.serverName of prometheus.monitor.http and .metrics to " $serverName) }}
          {{- end }}
        {{- end }}
        {{- if not (has "--host=127.0.0.1" .Values.extraArgs) }}
          {{- fail "add --host=127.0.0.1 to your extraArgs, or callers can go round the gate" }}
        {{- end }}
        {{- $port := .Values.service.port | default 8080 }}
        {{- $telemetryPort := .Values.selfMonitor.telemetryPort | default 8081 -}}
        apiVersion: rbacgate/v1
        kind: Config
        listeners:
        - name: main
          address: ":{{ $port }}"
          upstream: {url: "http://127.0.0.1:{{ $port }}"}
          routes:
          - {path: /metrics, resource: {{ toJson $resource }}}
          - {path: /healthz, access: probe}
          - {path: /livez, access: probe}
        - name: telemetry
          address: ":{{ $telemetryPort }}"
          upstream: {url: "http://127.0.0.1:{{ $telemetryPort }}"}
          routes:
          - {path: /metrics, resource: {{ toJson $resource }}}
          - {path: /readyz, access: probe}
  - apiVersion: v1
    kind: Service
    metadata:
      name: kube-state-metrics-gate
      namespace: '{{ include "kube-state-metrics.namespace" . }}'
    spec:
      clusterIP: None
      selector:
        app.kubernetes.io/name: '{{ include "kube-state-metrics.name" . }}'
        app.kubernetes.io/instance: '{{ .Release.Name }}'
      ports:
      - {name: https, port: 8080, targetPort: http}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: '{{ include "kube-state-metrics.fullname" . }}-gate'
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rbacgate-sidecar}
    subjects:
    - kind: ServiceAccount
      name: '{{ include "kube-state-metrics.serviceAccountName" . }}'
      namespace: '{{ include "kube-state-metrics.namespace" . }}'
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata:
      name: kube-state-metrics-gate
      namespace: '{{ include "kube-state-metrics.namespace" . }}'
    rules:
    - apiGroups: [""]
      resources: ['services/{{ include "kube-state-metrics.fullname" . }}']
      verbs: [get]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata:
      name: kube-state-metrics-gate
      namespace: '{{ include "kube-state-metrics.namespace" . }}'
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-state-metrics-gate}
    subjects:
    - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "rbacgate:scraper"}
