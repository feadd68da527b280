# More values for kube-prometheus-stack, where rbacgate has values/managed.yaml or values/k3s.yaml.
# Those have no job for these two, so KubeSchedulerDown and KubeControllerManagerDown would
# never end. This leaves out both components' alerts and dashboards.
kubeScheduler: {enabled: false}
kubeControllerManager: {enabled: false}
