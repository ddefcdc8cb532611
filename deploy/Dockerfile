# From the root of a clone:
#   docker build -f deploy/Dockerfile --build-arg VERSION=0.1.0 -t teardown:0.1.0 .

FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
ARG VERSION=dev
ENV CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH
RUN go build -trimpath -ldflags "-s -w -X teardown.dev/teardown/internal/version.Version=$VERSION" -o /out/teardownd ./cmd/server \
 && mkdir -m 700 /out/data

FROM scratch
# For clusters, databases and trace collectors with public certificates.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /
COPY --from=build /out/teardownd /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/data /data
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["teardownd"]
