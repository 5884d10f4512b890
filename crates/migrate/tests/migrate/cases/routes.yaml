input:
  kafka: { addresses: [b], topics: [orders] }
output:
  switch:
    cases:
      - check: this.is_urgent
        continue: true
        output:
          kafka: { addresses: [b], topic: urgent, key: '${! meta("kafka_key") }' }
      - output:
          broker:
            outputs:
              - kafka: { addresses: [b], topic: all, key: "${! @kafka_key }" }
              - kafka: { addresses: [b], topic: archive, key: "${! @kafka_key }" }
      - output: { drop: {} }
