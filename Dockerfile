FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package catchment

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/catchment /usr/local/bin/
RUN install --directory --owner 65532 --group 65532 /data /state
USER 65532:65532
WORKDIR /data
ENV CATCHMENT_LISTEN=0.0.0.0:9464 CATCHMENT_STATE_DIR=/state
VOLUME /state
EXPOSE 9464
ENTRYPOINT ["catchment"]
