# Three ZooKeepers, two Admins, and two of each daemon. docs/compose.md has a failover drill.

name: ranger-ha

x-build: &build
  context: ../..
  dockerfile: conf/compose/Dockerfile
  args: [BUILD_IMAGE, BASE_IMAGE]

x-zookeeper: &zookeeper
  image: ${ZOOKEEPER_IMAGE:-zookeeper:3.9}
  restart: unless-stopped
  healthcheck:
    # A server reports its mode only while it is part of a quorum.
    test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/2181 && echo srvr >&3 && grep -q ^Mode <&3"]
    interval: 5s
    start_period: 60s

x-ensemble: &ensemble
  ZOO_SERVERS: >-
    server.1=zookeeper-1:2888:3888;2181
    server.2=zookeeper-2:2888:3888;2181
    server.3=zookeeper-3:2888:3888;2181
  # Lease renewals fill the transaction log, so old logs must be purged.
  ZOO_AUTOPURGE_PURGEINTERVAL: 1
  ZOO_ADMINSERVER_ENABLED: "false"

x-connect: &connect zookeeper-1,zookeeper-2,zookeeper-3
x-admin: &admin ${ADMIN_URL:-http://admin:6080}

# No depends_on: a daemon waits for ZooKeeper and Admin by itself, as it must after any outage.
x-daemon: &daemon
  image: ranger-ha
  pull_policy: never
  restart: unless-stopped
  # Longer than stop.timeout.ms and drain.ms together. Docker's default of 10 s is too short.
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Mount the directory: a mount of one file would not follow a rename.
  volumes: ["./sources:/sources:ro,z"]
  healthcheck:
    # A standby is healthy too.
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/health/readiness"]
    interval: 5s
    start_period: 60s

x-usersync: &usersync
  RANGER_SERVICE_NAME: ranger-ugsync
  RANGER_UGSYNC_SERVER_HA_IDS: id1,id2
  RANGER_UGSYNC_SERVER_HA_ADDRESS_ID1: usersync-1:8080
  RANGER_UGSYNC_SERVER_HA_ADDRESS_ID2: usersync-2:8080
  RANGER_UGSYNC_SERVER_HA_HTTP_BIND: 0.0.0.0
  RANGER_UGSYNC_SERVER_HA_ZOOKEEPER_CONNECT: *connect
  RANGER_UGSYNC_SERVER_HA_ZOOKEEPER_ZKROOT: /ranger-ugsync
  RANGER_USERSYNC_POLICYMANAGER_BASEURL: *admin
  RANGER_USERSYNC_POLICYMGR_PASSWORD: ${USERSYNC_PASSWORD:-rangerusersync}
  RANGER_USERSYNC_SYNC_SOURCE: file
  RANGER_USERSYNC_FILESOURCE_FILE: /sources/users.csv

x-tagsync: &tagsync
  RANGER_SERVICE_NAME: ranger-tagsync
  RANGER_TAGSYNC_SERVER_HA_IDS: id1,id2
  RANGER_TAGSYNC_SERVER_HA_ADDRESS_ID1: tagsync-1:8080
  RANGER_TAGSYNC_SERVER_HA_ADDRESS_ID2: tagsync-2:8080
  RANGER_TAGSYNC_SERVER_HA_HTTP_BIND: 0.0.0.0
  RANGER_TAGSYNC_SERVER_HA_ZOOKEEPER_CONNECT: *connect
  RANGER_TAGSYNC_SERVER_HA_ZOOKEEPER_ZKROOT: /ranger-tagsync
  RANGER_TAGSYNC_DEST_RANGER_ENDPOINT: *admin
  RANGER_TAGSYNC_DEST_RANGER_PASSWORD: ${TAGSYNC_PASSWORD:-rangertagsync}
  RANGER_TAGSYNC_SOURCE_FILE: "true"
  RANGER_TAGSYNC_SOURCE_FILE_FILENAME: /sources/tags.json

x-policysync: &policysync
  RANGER_SERVICE_NAME: ranger-policysync
  RANGER_POLICYSYNC_SERVER_HA_IDS: id1,id2
  RANGER_POLICYSYNC_SERVER_HA_ADDRESS_ID1: policysync-1:8080
  RANGER_POLICYSYNC_SERVER_HA_ADDRESS_ID2: policysync-2:8080
  RANGER_POLICYSYNC_SERVER_HA_HTTP_BIND: 0.0.0.0
  RANGER_POLICYSYNC_SERVER_HA_ZOOKEEPER_CONNECT: *connect
  RANGER_POLICYSYNC_SERVER_HA_ZOOKEEPER_ZKROOT: /ranger-policysync
  RANGER_POLICYSYNC_SOURCE_ENDPOINT: *admin
  RANGER_POLICYSYNC_SOURCE_PASSWORD: ${ADMIN_PASSWORD:-admin}
  RANGER_POLICYSYNC_DEST_ENDPOINT: http://second-admin:6080
  RANGER_POLICYSYNC_DEST_PASSWORD: admin
  RANGER_POLICYSYNC_SERVICES: dev_hive

# It keeps its data in memory, and logs each write.
x-fake-admin: &fake-admin
  image: ranger-ha-stand-in-admin
  pull_policy: never
  init: true
  healthcheck: &answers
    test: [CMD, curl, --silent, --output, /dev/null, "http://127.0.0.1:6080/"]
    interval: 5s

services:
  zookeeper-1:
    <<: *zookeeper
    environment: { <<: *ensemble, ZOO_MY_ID: 1 }
  zookeeper-2:
    <<: *zookeeper
    environment: { <<: *ensemble, ZOO_MY_ID: 2 }
  zookeeper-3:
    <<: *zookeeper
    environment: { <<: *ensemble, ZOO_MY_ID: 3 }

  usersync-1:
    <<: *daemon
    # Only one service builds the image, because concurrent builds of one image conflict.
    build: { <<: *build, target: ranger-ha }
    command: usersync run
    environment: { <<: *usersync, RANGER_UGSYNC_SERVER_HA_ID: id1 }
    ports: ["127.0.0.1:8280:8080"]
  usersync-2:
    <<: *daemon
    command: usersync run
    environment: { <<: *usersync, RANGER_UGSYNC_SERVER_HA_ID: id2 }
    ports: ["127.0.0.1:8281:8080"]

  tagsync-1:
    <<: *daemon
    command: tagsync run
    environment: { <<: *tagsync, RANGER_TAGSYNC_SERVER_HA_ID: id1 }
    ports: ["127.0.0.1:8180:8080"]
  tagsync-2:
    <<: *daemon
    command: tagsync run
    environment: { <<: *tagsync, RANGER_TAGSYNC_SERVER_HA_ID: id2 }
    ports: ["127.0.0.1:8181:8080"]

  policysync-1:
    <<: *daemon
    command: policysync run
    environment: { <<: *policysync, RANGER_POLICYSYNC_SERVER_HA_ID: id1 }
    ports: ["127.0.0.1:8480:8080"]
  policysync-2:
    <<: *daemon
    command: policysync run
    environment: { <<: *policysync, RANGER_POLICYSYNC_SERVER_HA_ID: id2 }
    ports: ["127.0.0.1:8481:8080"]

  admin:
    <<: *fake-admin
    build: { <<: *build, target: stand-in-admin }
    ports: ["127.0.0.1:6080:6080"]
  second-admin:
    <<: *fake-admin
    ports: ["127.0.0.1:6081:6080"]

  # Apache's own images, which apache.env turns on. They expect these host names.
  ranger:
    profiles: [apache]
    image: apache/ranger:${RANGER_VERSION:-2.8.0}
    environment: &database
      POSTGRES_PASSWORD: ${ADMIN_PASSWORD:-}
      RANGER_DB_USER: rangeradmin
      RANGER_DB_PASSWORD: ${ADMIN_PASSWORD:-}
    depends_on:
      ranger-db: { condition: service_healthy }
      ranger-solr: { condition: service_started }
    ports: ["127.0.0.1:6090:6080"]
    healthcheck: { <<: *answers, start_period: 10m }
  ranger-db:
    profiles: [apache]
    image: apache/ranger-db:${RANGER_VERSION:-2.8.0}
    environment: *database
    healthcheck:
      # Over TCP, which the server that runs the first-time scripts does not listen on.
      test: [CMD, pg_isready, --quiet, --host, 127.0.0.1]
      interval: 5s
      start_period: 2m
  ranger-solr:
    profiles: [apache]
    image: apache/ranger-solr:${RANGER_VERSION:-2.8.0}
    command: solr-precreate ranger_audits /opt/solr/server/solr/configsets/ranger_audits/
