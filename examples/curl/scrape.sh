#!/bin/sh
# Gets a URL behind a gate as the service account of rbac.yaml, trusting only the signer's CA.
set -eu
url=${1:?usage: scrape.sh https://NODE_IP:10259/metrics}

ca=$(mktemp)
trap 'rm -f "$ca"' EXIT
kubectl --namespace=rbacgate-system get configmap rbacgate-ca --output='jsonpath={.data.ca\.crt}' >"$ca"
token=$(kubectl --namespace=default create token metrics-client --duration=10m)

# On standard input, the token does not show in the list of processes.
printf 'Authorization: Bearer %s\n' "$token" |
	curl --silent --show-error --fail-with-body --cacert "$ca" --header @- --url "$url"
