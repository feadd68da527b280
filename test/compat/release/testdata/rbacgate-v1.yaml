# Every key of rbacgate/v1.
apiVersion: rbacgate/v1
kind: Config
listeners:
- name: app
  address: ":8443"
  upstream:
    url: https://app.internal:8080/base
    caFile: pair.pem
    clientCertFile: pair.pem
    clientKeyFile: pair.pem
  routes:
  - &metrics
    path: /metrics
    alwaysAllow: {users: [alice], groups: [monitoring, ops]}
  - <<: *metrics
    path: /metrics/slis
  - path: /debug/**
    access: authorized
    methods: [GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS]
    resource: {apiGroup: apps, apiVersion: v1, resource: deployments, subresource: debug, namespace: web, name: 010}
  - {path: /healthz, access: probe}
  - {path: /**, access: public}
- name: scheduler
  address: 10.0.0.5:9443
  upstream: {url: "https://127.0.0.1:10259", insecureSkipVerify: true, credential: self}
  routes: [*metrics]
- name: grpc
  address: "[fd00::5]:7443"
  upstream: {url: "unix:///run/app.sock", h2c: yes}
  routes:
  - {path: /app.v1.Service/**, methods: [POST]}
  - path: /api/v1/query
    alwaysAllow: {groups: [ops]}
    rules:
    - methods: [GET, POST]
      verb: list
      resource: {resource: pods, namespace: "{{ .Value }}"}
      rewrites: {byQueryParameter: {name: namespace}, byHttpHeader: {name: X-Namespace}}
    - methods: [DELETE]
