apiVersion: v2
name: rbacgate
description: Scrape kube-scheduler, kube-controller-manager, etcd and kube-proxy over verified TLS, authorized by RBAC.
type: application
version: 0.3.0
# 1.30 is the first version with ValidatingAdmissionPolicy v1, status.hostIPs
# and the node's name in a pod's token all on by default.
kubeVersion: ">=1.30.0-0"
