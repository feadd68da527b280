image:
  # `make image` builds this one. Push it to your registry, or load it on each node.
  repository: localhost/rbacgate
  # A tag, or tag@sha256:digest.
  tag: dev
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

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

daemonSets:
  # Turn off when the gates are sidecars in static pods.
  enabled: true
  # The gate's own health endpoints and metrics, on the node's IPs.
  port: 6481
  # More flags for every gate. Kubernetes expands $(NODE_NAME) and $(NODE_IPS) in them.
  extraArgs: []
  resources:
    requests: {cpu: 5m, memory: 24Mi}
    limits: {memory: 64Mi}
  controlPlane:
    # How long a scraper that was allowed stays so while the API server is down.
    outageGrace: 15m
  workers:
    # Serves kube-proxy on the other nodes. Needs approver.allowedCIDRs.
    enabled: true
    nodeSelector: {}

certificates:
  servingSignerName: kubernetes.io/kubelet-serving
  clientSignerName: kubernetes.io/kube-apiserver-client
  lifetime: 720h
  # Put this one DNS name in serving certificates instead of the node's IPs.
  # Scrapers must then set it as their server name.
  servingDNSName: ""

approver:
  # Turn off to approve certificate requests by hand, or with another approver.
  enabled: true
  # The networks of your nodes. When empty, only control-plane nodes get a
  # certificate for their IPs. When set, it binds control-plane nodes too.
  allowedCIDRs: []
  # Addresses that no gate may have, such as the API server's virtual IP.
  deniedCIDRs: []
  # DNS names that gates may have; {node} stands for the requester's node.
  allowedDNSNames: []
  extraArgs: []
  resources:
    requests: {cpu: 5m, memory: 24Mi}
    limits: {memory: 128Mi}

monitoring:
  # Put on the ServiceMonitors and the PrometheusRule, for your Prometheus to select them by.
  labels: {}
  # Headless Services for the components, the gates and the approver. The
  # ServiceMonitors need them, so enabling those renders these too.
  services:
    enabled: false
  serviceMonitors:
    enabled: false
    # Empty for Prometheus's own.
    interval: ""
    # Also scrape the components. Turn off if other ServiceMonitors already do.
    components: true
    # A Secret in the release's namespace whose key "token" Prometheus scrapes
    # with. When empty, it reads its own pod's token from the file.
    tokenSecret: ""
  prometheusRule:
    enabled: false
  # A ConfigMap with the label that Grafana's dashboard sidecar looks for.
  dashboard:
    enabled: false
