# yaml-language-server: $schema=topology.schema.json
# Enriches New York's departures. A cancelled or diverted flight has no air time, so it fails and is collected.
#
#   catchment run topology/flights.yaml --input flights.raw=topology/flights.jsonl --drain
#   catchment test topology/flights.yaml
name: flights

streams:
  flights.raw: { partitions: 4 }

stages:
  enrich:
    from: flights.raw
    processors:
      - mutation: |
          root.route = this.origin + "-" + this.dest
          root.speed_mph = (this.distance * 60 / this.air_time).round()
          root.late = this.arr_delay > 15
          root.carrier = this.carrier.lowercase()
          root.time_hour = deleted()
    to: flights.enriched

collectors:
  errors:
    from: "!enrich"
    to: flights.errors
    message: errMsg
    code: errCode
    stage: errStage

tests:
  - name: a flight gains its route, speed and lateness
    input_batch:
      - json_content: { carrier: UA, origin: EWR, dest: IAH, distance: 1400, air_time: 227, arr_delay: 11 }
    output_batches:
      - - route: flights.enriched
          json_contains: { carrier: ua, route: EWR-IAH, speed_mph: 370, late: false }

  - name: a cancelled flight is a fault
    input_batch:
      - json_content: { carrier: EV, origin: EWR, dest: RDU, distance: 416, air_time: null, arr_delay: null }
    output_batches:
      - - fault: { stage: enrich, kind: mapping, what_contains: this.air_time }
