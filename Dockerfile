# The recorder as an image. docs/containers.md has the privileges that it needs.
ARG BUILDER=docker.io/library/rust:1.95-bookworm
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package tracer-user

FROM ${BASE}
COPY --from=build /src/target/release/tracer /usr/local/bin/tracer
WORKDIR /traces
ENTRYPOINT ["/usr/local/bin/tracer"]
CMD ["--help"]
