# The topology under test. `model.py` computes its expected results.
name: ${NAME}
kafka:
  brokers: ${BROKERS}

stages:
  # Only computes, so it runs on the synchronous path.
  first:
    from: ${NAME}.raw
    processors:
      - mutation: root = if this.id % 23 == 0 { deleted() }
      - mutation: root.twice = this.n * 2
    to: ${NAME}.mid
    workers: 1 # The suite counts the members of each group.
  second:
    from: ${NAME}.mid
    processors:
      - http:
          url: ${SERVICE_URL}
          # Read at run time, so that all nodes have the same revision of the stage.
          headers:
            Caller: '${! env("CLIENT_ID") }'
          retries: 1
          retry_period: 50ms
      - mutation: root.share = if this.served { 1000 % (this.id % 13) } else { throw("rejected by the service") }
    to: ${NAME}.out
    breaker: true
    retry:
      delays:
        - ${FIRST_RETRY_DELAY}
        - 1s

collectors:
  errors:
    from: ["!first", "!second"]
    to: ${NAME}.rows
    message:
    code:
    columns: [attempt]
    workers: 1
