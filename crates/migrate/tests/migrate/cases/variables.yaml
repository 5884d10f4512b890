redpanda:
  seed_brokers: [ ${BROKER:one:9092,two:9092} ]
  logs_topic: logs
  tls: { enabled: ${TLS:true} }
  sasl:
    - { mechanism: PLAIN, username: ${USER}, password: ${secrets.PASSWORD} }
input:
  redpanda:
    topics:
      - ${TOPIC:"orders"}
    consumer_group: ${GROUP}
pipeline:
  processors:
    - mapping: |
        root = if this.total < ${TOTAL_LIMIT} { deleted() }
        meta rate = env("RATE").or("1").number()
    - branch:
        processors:
          - http:
              url: ${API_URL}/customers
              timeout: ${API_TIMEOUT}
              tls: { skip_cert_verify: true }
          - http:
              url: http://${HOST}:${API_PORT}/rates
output:
  redpanda:
    topic: ${OUTPUT_TOPIC}
