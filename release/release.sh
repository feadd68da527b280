#!/usr/bin/env bash
# What `make release` runs, at the top of the checkout. See docs/releasing.md.
# Everything is checked, built and written before the first push.
set -euo pipefail
export LC_ALL=C SYFT_CHECK_FOR_APP_UPDATE=false

# Only cosign inherits the key and its password. make repeats its arguments in MAKEFLAGS.
secrets=(COSIGN_KEY COSIGN_PASSWORD)
if [[ ${COSIGN_KEY-} == env://* ]]; then secrets+=("${COSIGN_KEY#env://}"); fi
export -n "${secrets[@]}"
unset MAKEFLAGS

problems=()
stop_on_problems() {
	if ((${#problems[@]})); then
		printf 'release: %s\n' "${problems[@]}" 'Nothing was pushed.' >&2
		exit 1
	fi
}

REGISTRY=${REGISTRY-} VERSION=${VERSION-}
label='[a-z0-9]([a-z0-9-]*[a-z0-9])?' port=':[0-9]{1,5}' segment='[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*'
# With neither a dot nor a port, the host would be read as an account on Docker Hub.
[[ $REGISTRY =~ ^$label((\.$label)+($port)?|$port)(/$segment)*$ ]] ||
	problems+=("REGISTRY=${REGISTRY@Q}: give a host with a dot or a port, and any path, in lower case and with no scheme or final slash, such as REGISTRY=registry.example/team")
# Helm names a repository after the chart, so with two path segments it could only share the image's.
[[ ! $REGISTRY =~ ^([^/]*\.)?(docker\.io|hub\.docker\.com)(:[0-9]+)?(/|$) ]] ||
	problems+=("REGISTRY=${REGISTRY@Q}: Docker Hub allows only two path segments, and the chart goes to $REGISTRY/charts/rbacgate; use another registry")
# Helm needs a semantic version, and a tag has no '+' and at most 128 characters.
number='(0|[1-9][0-9]*)' word="($number|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
[[ $VERSION =~ ^v$number\.$number\.$number(-$word(\.$word)*)?$ && ${#VERSION} -le 128 ]] ||
	problems+=("VERSION=${VERSION@Q}: give a semantic version with a leading v and no '+', such as VERSION=v1.2.3 or VERSION=v1.2.3-rc.1")
[[ " $PLATFORMS" == *' linux/'* ]] ||
	problems+=("PLATFORMS=${PLATFORMS@Q}: the image needs a Linux platform, such as linux/amd64")
stop_on_problems

commit=$(git rev-parse --verify HEAD) || problems+=('a release is of one commit, so run this in a git clone')
stop_on_problems
changes=$(git status --porcelain --untracked-files=normal)
[[ -z $changes ]] ||
	problems+=("a release is of one commit, so commit or remove these changes:"$'\n'"$changes")
if tagged=$(git rev-parse --quiet --verify "refs/tags/$VERSION^{commit}") && [[ $tagged != "$commit" ]]; then
	problems+=("the git tag $VERSION is of another commit; check it out, or choose another VERSION")
fi
[[ ! -e $DIST/$VERSION ]] ||
	problems+=("$DIST/$VERSION is there already; remove it, or choose another DIST")
command -v jq >/dev/null || problems+=('jq is not on PATH; install it')
stop_on_problems

tool() { go -C test run ./cmd/tool "$1"; }
crane=$(tool crane) helm=$(tool helm) syft=$(tool syft)
if [[ ${COSIGN_KEY-} ]]; then cosign=$(tool cosign); fi
# The key alone signs: no transparency log or other service learns of the release.
sign() (
	export "${secrets[@]}"
	"$cosign" "$1" --key="$COSIGN_KEY" --use-signing-config=false --tlog-upload=false "${@:2}"
)

mkdir -p -- "$DIST"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
out=$stage/out
repository=$REGISTRY/rbacgate

# Sets published to the digest that a tag has in the registry. Only the registry's own "not found" leaves it empty.
look_up() {
	published=$("$crane" digest "$1" 2>"$stage/error") ||
		tail -n 1 "$stage/error" | grep -qE 'MANIFEST_UNKNOWN|NAME_UNKNOWN|NOT_FOUND|404 Not Found' ||
		problems+=("cannot tell whether $1 is published; check REGISTRY, log in to it, and create the repository if it needs that:"$'\n'"$(tail -n 1 "$stage/error")")
}
look_up "$repository:$VERSION"
look_up "$REGISTRY/charts/rbacgate:${VERSION#v}"
stop_on_problems

echo '=== Archives and SBOMs'
make --no-print-directory dist DIST="$out" SOURCE_DATE_EPOCH="$SOURCE_DATE_EPOCH"
linux=()
for platform in $PLATFORMS; do
	target=${platform/\//_}
	binary=.cache/dist/$target/rbacgate
	if [[ $platform == linux/* ]]; then linux+=("$binary"); fi
	# The serial number and the time would differ from one run to the next.
	SYFT_FILE_METADATA_SELECTION=none "$syft" scan "file:$binary" --quiet --source-name=rbacgate --source-version="$VERSION" --output=cyclonedx-json |
		jq 'del(.serialNumber, .metadata.timestamp)' >"$out/rbacgate_${VERSION}_$target.cdx.json"
done

echo '=== Image, chart and manifests'
digest=$(.cache/release image "$stage/image" "$VERSION" "$commit" "${linux[@]}")
image=$repository:$VERSION@$digest
echo "$image" >"$out/image.txt"

git archive "$commit" deploy | tar -x -C "$stage"
sed -i -e '/^image:/,/^$/{' -e '/^  #.*make image/d' -e "s|^  repository: .*|  repository: $repository|" -e "s|^  tag: .*|  tag: $VERSION@$digest|" -e '}' \
	"$stage/deploy/chart/values.yaml"
HELM=$helm "$stage/deploy/render.sh" "$out"
# These are used from a checkout, with the files beside them.
rm -r "$out/kube-prometheus" "$out/prometheus-community"
# Helm records the time of the chart's files when it packs them, and of the package when it pushes that.
chart=$out/rbacgate-${VERSION#v}.tgz
find "$stage/deploy/chart" -exec touch --date="@$SOURCE_DATE_EPOCH" {} +
"$helm" package "$stage/deploy/chart" --version="${VERSION#v}" --app-version="$VERSION" --destination="$out" >/dev/null
touch --date="@$SOURCE_DATE_EPOCH" "$chart"

(cd "$out" && rm SHA256SUMS && sha256sum -- * >"$stage/SHA256SUMS")
mv "$stage/SHA256SUMS" "$out"
if [[ ${COSIGN_KEY-} ]] && ! sign sign-blob --bundle="$out/SHA256SUMS.sigstore.json" "$out/SHA256SUMS" >/dev/null; then
	problems+=('cosign could not sign; check COSIGN_KEY and COSIGN_PASSWORD')
fi
# The same digest may be pushed again, which finishes a release that was cut short.
look_up "$repository:$VERSION"
if [[ $published && $published != "$digest" ]]; then
	problems+=("$repository:$VERSION is published already, as $published, and this build is $digest; choose another VERSION")
fi
stop_on_problems

echo '=== Pushing'
"$crane" push "$stage/image" "$repository:$VERSION" >/dev/null
# At once, so that a registry which refuses the chart is not left with an unsigned image.
if [[ ${COSIGN_KEY-} ]]; then sign sign --recursive "$repository@$digest"; fi
# crane and cosign choose plain HTTP for these hosts by themselves.
case $REGISTRY in localhost:* | 127.0.0.1:*) plain=true ;; *) plain=false ;; esac
TZ=UTC "$helm" push "$chart" "oci://$REGISTRY/charts" --plain-http=$plain 2>&1 | tee "$stage/pushed"
chart=$REGISTRY/charts/rbacgate@$(sed -n 's/^Digest: //p' "$stage/pushed")
if [[ ${COSIGN_KEY-} ]]; then sign sign "$chart"; fi

mv -T -- "$out" "$DIST/$VERSION"
printf '%s\n' "Image: $image" "Chart: oci://$chart" "Files: $DIST/$VERSION"
[[ ${COSIGN_KEY-} ]] || echo 'Nothing is signed, because COSIGN_KEY is not set.'
