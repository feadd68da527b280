spec:
  template:
    spec:
      containers:
      - name: rbacgate
        args:
        - --secure-listen-address=:8443
        - --upstream=http://127.0.0.1:8080/
        - --tls-cert-file=/etc/tls/tls.crt
        - --tls-private-key-file=/etc/tls/tls.key
        - --upstream-force-h2c
