# yaml-language-server: $schema=topology.schema.json
# Prices orders, from Avro to Avro, in exact decimals.
#
#   catchment run topology/orders.yaml --input orders.placed=topology/orders.jsonl --drain
name: orders

streams:
  orders.placed: { format: avro, schema: schemas/Order.avsc }
  orders.priced: { format: avro, schema: schemas/PricedOrder.avsc }

stages:
  price:
    from: orders.placed
    processors:
      - mutation: root.total = this.unit_price * this.quantity
    to: orders.priced
