# Kafka, a schema registry, two nodes that enrich a feed of flights, Prometheus and Grafana. Every port is on loopback only.
#
#   docker compose up --build
name: catchment

x-catchment: &catchment
  build: .
  image: catchment:local
  read_only: true
  volumes:
    - ./topology:/topology:ro

x-node: &node
  <<: *catchment
  volumes:
    - ./topology:/topology:ro
    # Each node has a volume of its own for its local stores, at the image's CATCHMENT_STATE_DIR.
    - /state
  restart: unless-stopped
  stop_grace_period: 20s
  environment:
    # Set it to turn the console on.
    CATCHMENT_TOKEN:
  depends_on:
    kafka: { condition: service_healthy }
  healthcheck:
    test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/localhost/9464 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && head -n 1 <&3 | grep -q 200
    interval: 5s
    retries: 12

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://kafka:19092,HOST://0.0.0.0:9092,CONTROLLER://kafka:19093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 4
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 4
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/localhost/9092"]
      interval: 2s
      retries: 60

  # Confluent's API is at http://127.0.0.1:8081/apis/ccompat/v7.
  registry:
    image: apicurio/apicurio-registry:3.3.3
    ports: ["127.0.0.1:8081:8081"]
    environment:
      QUARKUS_HTTP_HOST: 0.0.0.0
      QUARKUS_HTTP_PORT: 8081
      QUARKUS_MANAGEMENT_HOST: 127.0.0.1
      QUARKUS_MANAGEMENT_PORT: 9000
      # The schemas are stored in Kafka, so that they last as long as the records that refer to them.
      APICURIO_STORAGE_KIND: kafkasql
      APICURIO_KAFKASQL_BOOTSTRAP_SERVERS: kafka:19092
      APICURIO_RULES_GLOBAL_COMPATIBILITY: BACKWARD
    depends_on:
      kafka: { condition: service_healthy }
    healthcheck:
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/localhost/9000 && printf 'GET /health/ready HTTP/1.0\r\n\r\n' >&3 && head -n 1 <&3 | grep -q 200
      interval: 5s
      retries: 24

  node-1:
    <<: *node
    command: [run, /topology/flights.yaml, --brokers, "kafka:19092", --node-id, node-1, --listen, "0.0.0.0:9464"]
    ports: ["127.0.0.1:9464:9464"]

  node-2:
    <<: *node
    command: [run, /topology/flights.yaml, --brokers, "kafka:19092", --node-id, node-2, --listen, "0.0.0.0:9464"]
    ports: ["127.0.0.1:9465:9464"]

  feed:
    <<: *catchment
    init: true
    restart: on-failure
    entrypoint: [sh, -c]
    command:
      - while catchment send /topology/flights.yaml flights.raw /topology/flights.jsonl --brokers kafka:19092; do sleep 10; done; exit 1
    depends_on:
      node-1: { condition: service_healthy }
      node-2: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus, "--web.listen-address=0.0.0.0:9090"]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://localhost:9090/-/ready"]
      interval: 5s
      retries: 12

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/catchment.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/dashboards:ro
    depends_on:
      prometheus: { condition: service_healthy }
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://localhost:3000/api/health"]
      interval: 5s
      retries: 24
