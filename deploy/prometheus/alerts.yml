groups:
  - name: catchment
    rules:
      - alert: CatchmentStageStopped
        expr: >-
          max by (topology, stage) (catchment_stage_state{state="stopped"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A stage has stopped.
          action: >-
            `catchment status` gives the cause. Fix it and run `catchment resume`, with --skip to fault the record or accept the gap.

      - alert: CatchmentNoProgress
        expr: >-
          sum by (topology, stage) (catchment_lag_records) > 0
          and sum by (topology, stage) (increase(catchment_records_total[5m])) == 0
          unless max by (topology, stage) (catchment_stage_state{state=~"stopped|restoring"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A stage has consumer lag and commits no records.
          action: >-
            `catchment status` says whether it is paused, or what it waits for. Restore that, and it continues by itself.

      - alert: CatchmentFaultRatio
        expr: >-
          sum by (topology, stage) (rate(catchment_records_total{outcome="faulted"}[5m]))
          / sum by (topology, stage) (rate(catchment_records_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of a stage's records fault.
          action: >-
            `catchment faults list` groups them by cause. Fix the topology, verify it with `faults replay --dry-run`, and replay.

      - alert: CatchmentFaultsExpiring
        expr: >-
          min by (topology, stage) (catchment_fault_expiry_seconds) < 3 * 24 * 3600
          < max by (topology, stage) (catchment_fault_oldest_age_seconds)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A stage's oldest open fault expires within three days, and is past half of its time.
          action: >-
            Replay or discard it with `catchment faults`, or raise retention.ms on the fault topic.

      - alert: CatchmentRestarts
        expr: >-
          sum by (topology, stage) (increase(catchment_actor_restarts_total[15m])) > 5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A stage's workers keep restarting.
          action: >-
            The node's log names the cause. Look at the brokers, the ACLs, and for two nodes with one --node-id.

      - alert: CatchmentWarning
        expr: >-
          max by (topology, stage, kind) (catchment_warnings) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A background job keeps failing, or a topic is unsafe.
          action: >-
            `/healthz` and `catchment status` give the cause, such as a missing ACL or an unsafe topic setting. It ends once that is fixed.

      - alert: CatchmentWatermarkStuck
        expr: >-
          count by (topology, stage) (catchment_watermark_seconds and changes(catchment_watermark_seconds[15m]) == 0)
          and sum by (topology, stage) (increase(catchment_records_total[15m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A stage settles records and its watermark does not advance, so no window closes.
          action: >-
            `catchment status` names the partition that holds it back. Check its producer's event times, and whether its records wait for a step.

      - alert: CatchmentLongRestore
        expr: >-
          sum by (topology, stage) (catchment_restoring_partitions) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A stage has been restoring state for 15 minutes.
          action: >-
            `catchment status` shows the offsets that remain. Keep --state-dir on a persistent volume, and check that the broker compacts the changelog.

      - alert: CatchmentLateRecords
        expr: >-
          sum by (topology, stage) (rate(catchment_faults_total{kind="late"}[5m]))
          / sum by (topology, stage) (rate(catchment_records_total[5m])) > 0.001
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 0.1% of a stage's records are late.
          action: >-
            Raise the stream's `max_delay`, or set `late` to `correct`. `catchment faults replay` corrects the windows that lack them.

      - alert: CatchmentNoNodes
        expr: >-
          absent(catchment_stage_state)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus scrapes no Catchment node.
          action: >-
            `catchment status` lists the running nodes. If there is none, start one. Otherwise check the scrape targets and the nodes' --listen.

      - alert: CatchmentStageAbsent
        expr: >-
          count by (topology, stage) (last_over_time(catchment_stage_state{state="running"}[1d]))
          unless count by (topology, stage) (catchment_stage_state)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No scraped node has a stage that one had within the last day.
          action: >-
            `catchment status` lists the running nodes and their stages. Start a node, or silence this for a day if the stage was removed or renamed.

      - alert: CatchmentStageWaiting
        expr: >-
          max by (topology, stage) (avg_over_time(catchment_stage_state{state="waiting"}[2m])) > 0.5
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A stage is waiting for a broker or a service.
          action: >-
            `catchment status` names what it waits for. Restore that, and it continues by itself. No record is faulted or lost meanwhile.

      - alert: CatchmentLagGrowing
        expr: >-
          min_over_time(sum by (topology, stage) (catchment_lag_records)[5m:30s])
          > 100 + max_over_time(sum by (topology, stage) (catchment_lag_records)[5m:30s] offset 15m)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A stage's consumer lag keeps growing.
          action: >-
            Its input is faster than it. Look for a slow outside call or a hot partition on the dashboard, or add nodes, workers and partitions.

      - alert: CatchmentNewFaultCause
        expr: >-
          min by (topology, stage, group, kind, processor) (catchment_fault_cause_age_seconds) < 3600
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A stage has faults of a cause that had no open fault an hour ago.
          action: >-
            `catchment faults show --group {{ $labels.group }}` shows them. Fix the cause and replay them, or discard them.

      - alert: CatchmentFaultsOpen
        expr: >-
          max by (topology, stage) (catchment_fault_oldest_age_seconds) > 24 * 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A stage has had a fault open for over a day.
          action: >-
            `catchment faults list` groups the open faults by cause. Replay or discard them.
