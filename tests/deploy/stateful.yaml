# Gives data to the dashboard's panels on state and on outside calls, which topology/flights.yaml has none for.
name: stateful
streams:
  stateful.in: { partitions: 1, idle: 1h }
tables:
  flights: { file: ../../topology/flights.jsonl, key: this.carrier }
stages:
  count:
    from: stateful.in
    processors:
      - lookup: { table: flights, key: this.carrier, into: last }
      - aggregate: { by: { carrier: this.carrier }, window: { tumbling: 1d }, values: { flights: count } }
    to: stateful.out
  call:
    from:
      generate:
        interval: 100ms
        mapping: root.status = if @kafka_offset % 2 == 0 { 200 } else { 404 }
    processors:
      - label: lookup
        http: { verb: GET, url: "${SERVICE_URL}/${! this.status }" }
    to: stateful.responses
