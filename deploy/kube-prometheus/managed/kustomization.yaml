# Add this after the Component above it where a provider runs the control plane.
# The signer otherwise waits for a control-plane node, to keep the CA's key off workers.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
- target: {kind: Deployment, name: rbacgate-signer}
  patch: |
    - {op: remove, path: /spec/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution}
