name: upgrade
streams:
  upgrade.in: { partitions: 3 }
stages:
  sort:
    from: upgrade.in
    processors:
      - switch:
          - check: this.kind == "retry"
            processors: [fail: { message: busy, transient: true }]
          - check: this.kind != "valid"
            processors: [fail: { message: invalid }]
    to: upgrade.out
    breaker: false
    retry: { delays: [1ms, 20s] }
