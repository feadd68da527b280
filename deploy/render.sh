#!/bin/sh
# Renders the plain manifests from the chart, into this folder or the one given.
# HELM names the helm program.
set -eu
deploy=$(dirname -- "$0")
out=${1:-$deploy}

# Not every tool that reads manifests takes a List, so its items become documents.
flatten() {
	awk '
		/^---$/ { list = 0 }
		/^# Source: .*\/list.yaml$/ { list = 1; items = 0 }
		list && /^- / && items++ { print "---" }
		list { if (items) print substr($0, 3); next }
		{ print }'
}

# kubectl applies in the order of the file. With the policies first, the API
# server has the most time to load them.
policies_first() {
	awk '
		function flush() { if (policy) printf "%s", object; else rest = rest object; object = ""; policy = 0 }
		/^---$/ { flush() }
		/^kind: ValidatingAdmissionPolicy/ { policy = 1 }
		!/^(# Source: |$)/ { object = object $0 "\n" }
		END { flush(); printf "%s", rest }'
}

render() {
	file=$1 about=$2
	shift 2
	# Rendered in full first, so that a failure leaves the old file as it was.
	manifest=$("${HELM:-helm}" template rbacgate "$deploy/chart" --namespace=rbacgate-system --set=createNamespace=true "$@")
	{
		printf '# %s\n# Rendered from deploy/chart by deploy/render.sh. Change the chart, not this file.\n' "$about"
		printf '%s\n' "$manifest" | flatten | policies_first
	} >"$out/$file"
}

own=--set=certificates.authority=own cluster=--set=certificates.authority=cluster
render own-ca.yaml 'Authority own: gates as DaemonSets, with their signer and RBAC.' "$own"
render signer.yaml 'Authority own: the signer and RBAC for gates that are sidecars, in any pod or in static pods.' \
	"$own" --set=daemonSets.enabled=false
render monitors.yaml 'Authority own: ServiceMonitors and alerts for own-ca.yaml. Needs the Prometheus operator.' \
	"$own" --set=monitoring.serviceMonitors.enabled=true,monitoring.prometheusRule.enabled=true \
	--show-only=templates/discovery.yaml --show-only=templates/services.yaml \
	--show-only=templates/servicemonitors.yaml --show-only=templates/prometheusrule.yaml
render daemonset.yaml 'Authority cluster: gates as DaemonSets, with their approver and RBAC.' "$cluster"
render static-pods.yaml 'Authority cluster: the approver and RBAC for gates in static pods.' \
	"$cluster" --set=daemonSets.enabled=false

mkdir -p "$out/kube-prometheus" "$out/prometheus-community"
render kube-prometheus/rbacgate.yaml 'Authority own: gates, their signer and monitors for the Component in this folder.' \
	"$own" --set=monitoring.namespace=monitoring,monitoring.serviceMonitors.enabled=true,monitoring.prometheusRule.enabled=true \
	--set=monitoring.serviceMonitors.interval=30s,monitoring.serviceMonitors.slis=true \
	--set-json='monitoring.readers=[{"namespace":"monitoring","name":"prometheus-k8s"}]'

# Helm cannot give a file of values to a subchart, so this one holds both under their keys.
{
	echo '# Values for kube-prometheus-stack that put a gate before its two exporters; see ../README.md.'
	echo '# Made by deploy/render.sh from the files of their own charts. Change those, not this file.'
	for chart in prometheus-node-exporter kube-state-metrics; do
		echo "$chart:"
		sed -e '/^#/d' -e 's/^./  &/' "$deploy/prometheus-community/$chart.yaml"
	done
} >"$out/prometheus-community/kube-prometheus-stack-exporters.yaml"
