image:
  # `make image` builds this one. Push it to your registry, or load it on each node.
  repository: localhost/rbacgate
  # A tag, or tag@sha256:digest.
  tag: dev
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# As a parent chart passes them down.
global:
  # Takes the place of the registry in image.repository.
  imageRegistry: ""
  # Added to image.pullSecrets.
  imagePullSecrets: []

# Also render the Namespace, with its Pod Security label. For `helm template`;
# `helm install` needs the namespace before it can create anything.
createNamespace: false

priorityClassName: ""

# The components to serve. A port is the one that the component has on loopback;
# the gate binds the same one on the node's IPs.
presets:
  kube-scheduler: {enabled: true, port: 10259}
  kube-controller-manager: {enabled: true, port: 10257}
  etcd: {enabled: true, port: 2381}
  kube-proxy: {enabled: true, port: 10249}

# Other plain-HTTP metrics on the nodes' loopback, which the DaemonSets serve in
# the same way. Each gets a Service and a monitor, and its name as its job.
#   - {name: containerd, port: 1338, path: /v1/metrics, nodes: all}
# path defaults to /metrics. nodes is all (the default), control-plane or workers.
endpoints: []

# The permission that a scrape needs.
#   path:      get on /metrics, which opens every gate and the API server's own.
#   component: get on components/metrics in the API group rbacgate.internal, which
#              a role can limit to a preset's name, local-PORT or rbacgate.
authorizeBy: path

certificates:
  # Who signs the gates' certificates.
  #   own:     rbacgate's signer, with a CA that only scrapers trust.
  #   cluster: the cluster's CA, through an approver that is as strong as cluster-admin.
  # Empty is "own", but stops an upgrade that would move a "cluster" install to it.
  authority: ""
  lifetime: 720h
  # Put this one DNS name in serving certificates instead of the node's IPs.
  # Scrapers must then set it as their server name.
  servingDNSName: ""
  # Only for the authority "cluster".
  servingSignerName: kubernetes.io/kubelet-serving
  clientSignerName: kubernetes.io/kube-apiserver-client

# Each of the four workloads (daemonSets.controlPlane, daemonSets.workers, signer
# and approver) also takes these:
#   labels, annotations         For the DaemonSet or Deployment.
#   podLabels, podAnnotations   For its pods.
#   nodeSelector, affinity      They narrow the choice of nodes, and never widen it.
#   tolerations                 In place of the default: every taint for a gate, and
#                               those of control-plane nodes for the other two.
daemonSets:
  # Turn off when the gates are sidecars, in static pods or in your own.
  enabled: true
  # The gate's own health endpoints and metrics, on the node's IPs.
  port: 6481
  # Also serve a node's ExternalIP, in each IP family in which it has no InternalIP.
  externalIPs: false
  # Write an audit event for each decision to the gates' standard output.
  auditLog: false
  # More flags for every gate. Kubernetes expands $(NODE_NAME) and $(NODE_IPS) in them.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  resources:
    requests: {cpu: 5m, memory: 24Mi}
    limits: {memory: 128Mi}
  controlPlane:
    # How long a scraper that was allowed stays so while the API server is down.
    outageGrace: 15m
    # How long answers of the API server are cached, such as
    # {token: 5m, authorized: 5m, unauthorized: 10s}. Empty for the gate's defaults.
    cacheTTL: {}
  workers:
    # Serves kube-proxy and endpoints on the other nodes, except Fargate's and virtual
    # ones. With the authority "cluster", it needs approver.allowedCIDRs.
    enabled: true
    cacheTTL: {}
    nodeSelector: {}

# Runs with the authority "own".
signer:
  # The empty Secret rbacgate-ca, which the signer fills. Turn off when something
  # else, such as cert-manager, makes that Secret.
  createSecret: true
  # Root on the signer's node can take the CA's key. So when the DaemonSets serve a
  # control-plane component, the signer runs only on such nodes, unless this is on.
  allowWorkers: false
  # With more than one, there is also a PodDisruptionBudget.
  replicas: 1
  # Optional limits on the addresses and names of nodes, as for the approver.
  allowedCIDRs: []
  deniedCIDRs: []
  allowedDNSNames: []
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  resources:
    requests: {cpu: 5m, memory: 24Mi}
    limits: {memory: 128Mi}

# Runs with the authority "cluster".
approver:
  # Turn off to approve certificate requests by hand, or with another approver.
  enabled: true
  # With more than one, there is also a PodDisruptionBudget.
  replicas: 1
  # The networks of your nodes. When empty, only control-plane nodes get a
  # certificate for their IPs. When set, it binds control-plane nodes too.
  allowedCIDRs: []
  # Addresses that no gate may have, such as the API server's virtual IP.
  deniedCIDRs: []
  # DNS names that gates may have; {node} stands for the requester's node.
  allowedDNSNames: []
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  resources:
    requests: {cpu: 5m, memory: 24Mi}
    limits: {memory: 128Mi}

# Keeps the nodes' gates from queueing behind ordinary workloads at a busy API server.
flowSchema:
  enabled: false
  priorityLevel: workload-high

monitoring:
  # Where the ServiceMonitors, the PrometheusRule and the scraper's account and certificate
  # go. It must exist. Empty for the release's namespace. Whoever reads Secrets there can
  # read the metrics. If your operator watches Secrets only beside Prometheus, name that one.
  namespace: ""
  # Put on the ServiceMonitors and the PrometheusRule, for your Prometheus to select them by.
  labels: {}
  # Service accounts of yours that may read metrics, and find targets in the release's
  # namespace. kube-prometheus needs {namespace: monitoring, name: prometheus-k8s}.
  readers: []
  # Headless Services for monitors of your own. Ours bring those that they need.
  services:
    enabled: false
  serviceMonitors:
    enabled: false
    # Empty for Prometheus's own.
    interval: ""
    # Also scrape the presets. Turn off if other ServiceMonitors already do.
    components: true
    # Also scrape /metrics/slis, the health checks of the scheduler, controller manager and kube-proxy.
    slis: false
    # Also scrape the scheduler's /metrics/resources, which has series for every pod.
    resources: false
    # A Secret beside the monitors whose key "token" Prometheus scrapes with. The chart makes
    # the one named rbacgate-scraper, whose token never expires. Empty means that one with the
    # authority "cluster". With "own" it means no token: the monitors show a client certificate.
    tokenSecret: ""
    # Added to each monitor, in the Prometheus operator's form.
    relabelings: []
    metricRelabelings: []
  prometheusRule:
    enabled: false
  # A ConfigMap with the label that Grafana's dashboard sidecar looks for.
  dashboard:
    enabled: false
    # Empty for monitoring.namespace.
    namespace: ""
