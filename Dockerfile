FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=
RUN CGO_ENABLED=0 go build -trimpath -buildvcs=false -o /out/mayfly \
      -ldflags "-s -w -X $(go list -m)/internal/plumbing/version.stamped=${VERSION#v}" ./cmd/mayfly \
    && mkdir /out/state

FROM scratch
# For Vault, OIDC issuers and the agent platform.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /usr/share/doc/mayfly/copyright
COPY --from=build /out/mayfly /usr/bin/mayfly
COPY --from=build --chown=65532:65532 /out/state /var/lib/mayfly
USER 65532:65532
ENV MAYFLY_HOME=/var/lib/mayfly/operator
VOLUME /var/lib/mayfly
EXPOSE 7443 7444
ENTRYPOINT ["/usr/bin/mayfly"]
CMD ["serve", "--config", "/var/lib/mayfly/mayfly.yaml"]
