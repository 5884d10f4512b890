# The stateful stages, which are merged into `../topology.yaml`. `model.py` computes their expected results.
streams:
  # No partition becomes idle, so no window closes early, and no correction can hide an incomplete first row.
  left: { topic: "${NAME}.left", time: this.time, max_delay: 1s, idle: 1d }
  right: { topic: "${NAME}.right", time: this.time, max_delay: 1s, idle: 1d }

stages:
  dedupe:
    from: left
    tombstones: drop
    processors:
      - dedupe: { key: '${! this.token }', within: 20s }
    to: ${NAME}.unique
  window:
    from: left
    processors:
      - aggregate:
          by: { group: this.user % 3 }
          window: { tumbling: 3s }
          values: { count: count, id_sum: { sum: this.id }, first_id: { first: this.id } }
    to: ${NAME}.totals
  join:
    from: left
    processors:
      - join:
          with: right
          on: { left: this.user, right: this.user }
          within: { before: 2s, after: 1s }
          into: match
          type: left
    to: ${NAME}.pairs
