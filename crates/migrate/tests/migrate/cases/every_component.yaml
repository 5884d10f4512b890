input:
  broker:
    inputs:
      - kafka:
          addresses: [one:9092, two:9092]
          topics: ["orders,refunds"]
          consumer_group: shop
          start_from_oldest: false
          tls:
            enabled: true
            root_cas_file: ca.pem
            client_certs:
              - cert_file: client.pem
                key_file: client.key
          sasl:
            mechanism: SCRAM-SHA-512
            user: shop
            password: ${KAFKA_PASSWORD}
          batching:
            count: 10
      - resource: returns
input_resources:
  - label: returns
    redpanda:
      seed_brokers: [one:9092]
      topics: [returns]
      start_offset: latest
      transaction_isolation_level: read_committed
    processors:
      - mutation: root.is_return = true
pipeline:
  threads: 4
  processors:
    - resource: total
    - parallel:
        cap: 2
        processors:
          - rate_limit:
              resource: api
    - mapping: root = if errored() { deleted() }
output:
  switch:
    strict_mode: true
    cases:
      - check: errored()
        output:
          kafka:
            addresses: [one:9092]
            topic: failed
      - check: this.total > 1000
        output:
          retry:
            max_retries: 3
            output:
              http_client:
                url: https://review.example.com/orders
                basic_auth:
                  enabled: true
                  username: shop
                batching:
                  count: 50
                  processors:
                    - archive:
                        format: lines
      - check: this.total > 0
        output:
          broker:
            pattern: fan_out
            outputs:
              - sql_insert:
                  driver: postgres
                  dsn: ${SHOP_DSN}
                  table: orders
                  columns: [id, total]
                  args_mapping: root = [this.id, this.total]
                  batching:
                    count: 100
              - resource: accepted
output_resources:
  - label: accepted
    kafka_franz:
      seed_brokers: [two:9092]
      topic: accepted.${! this.region }
      key: order-${! this.id }
      compression: zstd
      metadata:
        include_prefixes: [trace]
processor_resources:
  - label: total
    mutation: root.total = this.price * this.quantity
rate_limit_resources:
  - label: api
    local:
      count: 10
cache_resources:
  - label: names
    memory:
      default_ttl: 1h
      compaction_interval: 1m
error_handling:
  strict: true
