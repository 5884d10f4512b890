# yaml-language-server: $schema=topology.schema.json
# Daily arrival delays for each airline. docs/windows.md runs it, fixes the step `late`, and corrects the rows.
name: delays
streams:
  departures: { time: this.time_hour, max_delay: 1d }

tables:
  airlines: { file: airlines.csv, key: this.carrier }

stages:
  daily:
    from: departures
    processors:
      - dedupe: { key: '${! this.carrier } ${! this.flight } ${! this.time_hour }', within: 2d }
      - lookup: { table: airlines, key: this.carrier, into: airline }
      - label: late
        mutation: root.is_late = this.arr_delay > 15
      - aggregate:
          by: { airline: this.airline.name }
          window: { tumbling: 1d, zone: America/New_York }
          values:
            flights: count
            late: { sum: 'if this.is_late { 1 } else { 0 }' }
            mean: { avg: this.arr_delay }
            worst: { max: this.arr_delay }
      - mutation: root.mean = this.mean.round()
    to: delays.by_airline
