#!/bin/sh
# Renders the plain manifests from the chart, into this folder or the one given.
# HELM names the helm program.
set -eu
deploy=$(dirname -- "$0")
out=${1:-$deploy}

render() {
	file=$1 about=$2
	shift 2
	# Rendered in full first, so that a failure leaves the old file as it was.
	manifest=$("${HELM:-helm}" template rbacgate "$deploy/chart" --namespace=rbacgate-system --set=createNamespace=true "$@")
	printf '# %s\n# Rendered from deploy/chart by deploy/render.sh. Change the chart, not this file.\n%s\n' \
		"$about" "$manifest" | sed '/^# Source: /d; /^$/d' >"$out/$file"
}

render daemonset.yaml 'Gates as DaemonSets, with their approver and RBAC. See docs/install.md.'
render static-pods.yaml 'The approver and RBAC for gates in static pods. See docs/static-pods.md.' --set=daemonSets.enabled=false
