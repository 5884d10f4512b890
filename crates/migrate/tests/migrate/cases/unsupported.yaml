input:
  kafka:
    addresses: [source:9092]
    topics: ["orders:0-3"]
    sasl: { mechanism: OAUTHBEARER, access_token: literal-token }
buffer:
  system_window: { size: 1m }
pipeline:
  processors:
    - try:
        - mutation: root.lag = @kafka_lag
        - jq: { query: .id }
    - mapping: root = this.id.no_such_method()
    - archive: { format: lines }
    - resource: geo
    - cached: { cache: shared, key: a, processors: [] }
output:
  switch:
    cases:
      - check: this.id ==
        output: { drop: {} }
      - check: this.id == 1
        output: { aws_s3: { bucket: orders } }
      - check: this.id == 2
        output: { sql_insert: { driver: mysql, dsn: db, table: t, columns: [a], args_mapping: "root = [1]" } }
      - check: this.id == 3
        output: { kafka: { addresses: [source:9092], topic: "${! this.topic }" } }
      - check: this.id == 4
        output: { kafka: { addresses: [source:9092], topic: orders } }
      - output:
          kafka: { addresses: [target:9092], topic: copy, partitioner: manual, partition: "1" }
processor_resources:
  - { label: geo, aws_lambda: { function: geo } }
cache_resources:
  - { label: shared, redis: { url: "redis://cache" } }
