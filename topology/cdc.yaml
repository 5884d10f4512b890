# yaml-language-server: $schema=topology.schema.json
# Turns Debezium's change events into one compacted topic for each table, with personal data masked.
#
#   MASK_KEY=secret catchment run topology/cdc.yaml --input cdc.changes=topology/cdc.jsonl --drain
name: cdc

# A computed route makes no topics. Declaring them here does, and an event of any other table is a fault.
streams:
  shop.customers: { config: { cleanup.policy: compact } }
  shop.orders: { config: { cleanup.policy: compact } }

stages:
  unwrap:
    from: cdc.changes
    # The events hold personal data, so a fault keeps only an event's offset and hash.
    fault_payload: reference
    # Debezium follows each delete with a tombstone, which names no table. The delete itself makes ours.
    tombstones: drop
    processors:
      - debezium:
          # Only events without a schema need these.
          types:
            orders.total: decimal(10, 2)
            orders.ordered_on: date
          # An unavailable value matters only in a column that the mask keeps.
          unavailable_values: omit
      # Only the columns named here pass, so one that is added to a table does not leak.
      - label: mask
        mapping: |
          meta kafka_key = this.id.not_null().string()
          let kept = ["id", "customer_id", "country", "total", "ordered_on"]
          root = if @debezium_unavailable.any(column -> $kept.contains(column) || column == "email") {
            throw("a kept column has no value; set REPLICA IDENTITY FULL on the table")
          } else {
            this.filter(column -> $kept.contains(column.key))
          }
          root.email = if this.email != null {
            this.email.lowercase().hash("hmac_sha256", env("MASK_KEY").not_empty()).encode("hex")
          }
    to:
      - { stream: 'shop.${! @debezium_table }', allow: 'shop.*' }

collectors:
  errors:
    from: "!unwrap"
    to: cdc.errors
    payload: none
    columns: [source.topic, source.partition, source.offset]
