# yaml-language-server: $schema=topology.schema.json
# Redpanda Connect's try_catch: if either resource fails, the record becomes a description of the error and goes on.
name: recovery
error_handling: { strict: true }

processor_resources:
  - label: foo
    mutation: root.total = this.price * this.quantity
  - label: bar
    mutation: root.customer = this.customer.uppercase()

stages:
  process:
    from: recovery.in
    processors:
      - try_catch:
          processors:
            - resource: foo
            - resource: bar
          catch:
            - mutation: 'root = "failed to process: " + @error.what'
    to: recovery.out
