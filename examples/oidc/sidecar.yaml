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
        - --oidc-issuer=https://login.example.com
        - --oidc-clientID=app
        - --oidc-ca-file=/etc/issuer/ca.crt
        - --oidc-username-prefix=sso-
        - --oidc-groups-prefix=sso-
        - --auth-header-fields-enabled
        volumeMounts:
        - {name: issuer-ca, mountPath: /etc/issuer, readOnly: true}
      volumes:
      - name: issuer-ca
        configMap: {name: issuer-ca}
