# docs/reference/deploying.md describes this image.
ARG GO_IMAGE=golang:1.26
ARG BASE_IMAGE=scratch

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY . .
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -o /cellproxy \
	-ldflags "-s -w -X github.com/cellproxy/cellproxy/internal/version.stamped=${VERSION}" ./cmd/cellproxy
RUN mkdir /state /links && ln -s /usr/local/bin/cellproxy /links/ratelimit

FROM ${BASE_IMAGE}
# The authorities that a rediss:// upstream is checked against.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /cellproxy /usr/local/bin/
# Envoy Gateway runs /bin/ratelimit. Under that name, the binary is `cellproxy envoy`.
COPY --from=build /links/ /bin/
COPY LICENSE /usr/share/doc/cellproxy/
# For CELLPROXY_SNAPSHOT. A new volume that is mounted here takes this owner.
COPY --from=build --chown=65532:65532 /state /var/lib/cellproxy
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
# Variables and not flags, so that the health check reads the same addresses.
ENV CELLPROXY_LISTEN=:6380 CELLPROXY_METRICS=:9380
EXPOSE 6380 9380
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["/usr/local/bin/cellproxy", "health"]
ENTRYPOINT ["/usr/local/bin/cellproxy"]
