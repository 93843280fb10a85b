FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /postroom ./cmd/postroom

# Alpine has certificates, and the shell that the --*-command flags need.
FROM alpine:3.22
COPY --from=build /postroom /usr/local/bin/postroom
USER 65534:65534
ENV POSTROOM_LISTEN=:8080 POSTROOM_LOG_FORMAT=json
EXPOSE 8080
ENTRYPOINT ["postroom"]
CMD ["relay"]
