# Keys in any letter case, and the stray keys that real files have.
Authorization:
  rewrites:
    byQueryParameter:
      name: namespace
    byHTTPHeader: {Name: X-Namespace}
  resourceattributes:
    namespace: "{{ .Value }}"
    apiGroup: metrics.k8s.io
    apiVersion: v1beta1
    resource: pods
    subResource: log
    name: app
    verb: get
    group: ""
  static:
  - &rule
    user:
      name: system:serviceaccount:monitoring:prometheus
      groups: [monitoring]
    resourceRequest: true
    verb: get
    namespace: web
    apiGroup: metrics.k8s.io
    resource: pods
    subresource: log
    name: app
  - <<: *rule
    User: {name: alice}
    Namespace: ""
