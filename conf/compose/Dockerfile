# Build it from the root of the checkout: docker build -f conf/compose/Dockerfile -t ranger-ha .
# Both base images must be Debian or Ubuntu, and BASE_IMAGE no older than BUILD_IMAGE.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
COPY conf/compose/install-packages /usr/local/sbin/
RUN install-packages libclang-dev libkrb5-dev librdkafka-dev pkg-config
WORKDIR /src
COPY . .
RUN cargo build --release --locked --workspace \
    --bin hactl --bin usersync --bin tagsync --bin policysync --bin stand-in-admin

FROM ${BASE_IMAGE} AS base
COPY conf/compose/install-packages /usr/local/sbin/
RUN install-packages ca-certificates curl libgssapi-krb5-2 librdkafka1 libsasl2-modules-gssapi-mit \
    && useradd --uid 10001 --user-group --home-dir /var/lib/ranger-ha ranger-ha \
    && install -d -o ranger-ha -g root -m 770 /var/lib/ranger-ha
USER 10001:10001

FROM base AS stand-in-admin
COPY --from=build /src/target/release/stand-in-admin /usr/local/bin/
CMD ["stand-in-admin", "--listen", "0.0.0.0:6080", "--service", "dev_hive"]

FROM base AS ranger-ha
COPY --from=build /src/target/release/hactl /src/target/release/*sync /usr/local/bin/
# The runtime state file outlives the container, so that a restart after SIGKILL hands over immediately.
ENV RUNTIME_DIRECTORY=/var/lib/ranger-ha/run STATE_DIRECTORY=/var/lib/ranger-ha/state
VOLUME /var/lib/ranger-ha
CMD ["hactl", "--help"]
