apiVersion: v1
kind: ConfigMap
metadata: {name: app-static, namespace: web}
data:
  config.yaml: |
    authorization:
      static:
      - user:
          name: system:serviceaccount:web:scraper
        verb: get
        path: /metrics
      - user:
          groups: [monitoring]
        verb: get
        path: /metrics
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: scraper, namespace: web}
