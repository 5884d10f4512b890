input:
  kafka_franz: { seed_brokers: [b], topics: [orders] }
pipeline:
  processors:
    - mutation: |
        meta target = if this.region == "eu" {
          "orders.eu"
        } else { "orders.other" }
output:
  fallback:
    - reject_errored:
        kafka_franz: { seed_brokers: [b], topic: '${! metadata("target") }', timestamp_ms: "${! @kafka_timestamp_ms }" }
    - file: { path: failed.jsonl }
