# Any image with Go, a shell, ln, mkdir and a CA bundle will do as the builder.
# The default is the newest Go, since the gate's TLS and HTTP are Go's. go.mod names the oldest.
ARG BUILDER_IMAGE=docker.io/library/golang:1

FROM --platform=$BUILDPLATFORM $BUILDER_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
ARG PGO=auto
# The links serve manifests that name kube-rbac-proxy in `command`. OpenShift's image has it in /usr/bin.
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -buildvcs=false -pgo=$PGO \
      -ldflags="-s -w -X github.com/rbacgate/rbacgate/internal/version.release=$VERSION" \
      -o /out/usr/local/bin/rbacgate ./cmd/rbacgate \
    && ln -s rbacgate /out/usr/local/bin/kube-rbac-proxy \
    && mkdir /out/usr/bin \
    && ln -s ../local/bin/rbacgate /out/usr/bin/kube-rbac-proxy

# release/image.go makes the same image without a container engine. Change both.
FROM scratch
# Public CAs, for an OIDC issuer or an upstream that is given no CA file.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
COPY LICENSE /usr/share/doc/rbacgate/
ENV PATH=/usr/local/bin
# Numeric, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/rbacgate"]
