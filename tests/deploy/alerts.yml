# Each alert fires for the stage `failing`, and not for the stage `healthy`.
rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - series: 'catchment_stage_state{topology="t",stage="failing",state="stopped"}'
        values: 1x20
      - series: 'catchment_stage_state{topology="t",stage="healthy",state="stopped"}'
        values: 0x20
    alert_rule_test:
      - alertname: CatchmentStageStopped
        eval_time: 18m
        exp_alerts:
          - exp_labels: { topology: t, stage: failing, severity: critical }
            exp_annotations:
              summary: A stage has stopped.
              action: >-
                `catchment status` gives the cause. Fix it and run `catchment resume`, with --skip to fault the record or accept the gap.

  - interval: 1m
    input_series:
      - series: 'catchment_lag_records{topology="t",stage="failing"}'
        values: 100x20
      - series: 'catchment_lag_records{topology="t",stage="healthy"}'
        values: 100x20
      - series: 'catchment_lag_records{topology="t",stage="restoring"}'
        values: 100x20
      - series: 'catchment_stage_state{topology="t",stage="restoring",state="restoring"}'
        values: 1x20
      - series: 'catchment_records_total{topology="t",stage="restoring",outcome="written"}'
        values: 0x20
      - series: 'catchment_records_total{topology="t",stage="failing",outcome="written"}'
        values: 7x20
      - series: 'catchment_records_total{topology="t",stage="healthy",outcome="written"}'
        values: 0+10x20
    alert_rule_test:
      - alertname: CatchmentNoProgress
        eval_time: 18m
        exp_alerts:
          - exp_labels: { topology: t, stage: failing, severity: critical }
            exp_annotations:
              summary: A stage has consumer lag and commits no records.
              action: >-
                `catchment status` says whether it is paused, or what it waits for. Restore that, and it continues by itself.

  - interval: 1m
    input_series:
      - series: 'catchment_records_total{topology="t",stage="failing",outcome="faulted"}'
        values: 0+10x20
      - series: 'catchment_records_total{topology="t",stage="healthy",outcome="faulted"}'
        values: 0+1x20
      - series: 'catchment_records_total{topology="t",stage="failing",outcome="written"}'
        values: 0+90x20
      - series: 'catchment_records_total{topology="t",stage="healthy",outcome="written"}'
        values: 0+99x20
    alert_rule_test:
      - alertname: CatchmentFaultRatio
        eval_time: 18m
        exp_alerts:
          - exp_labels: { topology: t, stage: failing, severity: warning }
            exp_annotations:
              summary: Over 5% of a stage's records fault.
              action: >-
                `catchment faults list` groups them by cause. Fix the topology, verify it with `faults replay --dry-run`, and replay.

  - interval: 1m
    input_series:
      - series: 'catchment_fault_oldest_age_seconds{topology="t",stage="failing"}'
        values: 432000+60x20
      - series: 'catchment_fault_expiry_seconds{topology="t",stage="failing"}'
        values: 172800-60x20
      - series: 'catchment_fault_oldest_age_seconds{topology="t",stage="healthy"}'
        values: 2400000+60x20
      - series: 'catchment_fault_expiry_seconds{topology="t",stage="healthy"}'
        values: 2000000-60x20
      - series: 'catchment_fault_oldest_age_seconds{topology="t",stage="young"}'
        values: 0+60x20
      - series: 'catchment_fault_expiry_seconds{topology="t",stage="young"}'
        values: 86400-60x20
    alert_rule_test:
      - alertname: CatchmentFaultsExpiring
        eval_time: 18m
        exp_alerts:
          - exp_labels: { topology: t, stage: failing, severity: warning }
            exp_annotations:
              summary: A stage's oldest open fault expires within three days, and is past half of its time.
              action: >-
                Replay or discard it with `catchment faults`, or raise retention.ms on the fault topic.

  - interval: 1m
    input_series:
      - series: 'catchment_actor_restarts_total{topology="t",stage="failing"}'
        values: 0+1x20
      - series: 'catchment_actor_restarts_total{topology="t",stage="healthy"}'
        values: 0x10 1x10
    alert_rule_test:
      - alertname: CatchmentRestarts
        eval_time: 18m
        exp_alerts:
          - exp_labels: { topology: t, stage: failing, severity: warning }
            exp_annotations:
              summary: A stage's workers keep restarting.
              action: >-
                The node's log names the cause. Look at the brokers, the ACLs, and for two nodes with one --node-id.

  - interval: 1m
    input_series:
      - series: 'catchment_warnings{topology="t",stage="failing",kind="deletion"}'
        values: 1x20
      - series: 'catchment_warnings{topology="t",stage="healthy",kind="deletion"}'
        values: 1x10 0x10
    alert_rule_test:
      - alertname: CatchmentWarning
        eval_time: 18m
        exp_alerts:
          - exp_labels: { topology: t, stage: failing, kind: deletion, severity: warning }
            exp_annotations:
              summary: A background job keeps failing, or a topic is unsafe.
              action: >-
                `/healthz` and `catchment status` give the cause, such as a missing ACL or an unsafe topic setting. It ends once that is fixed.

  - interval: 1m
    input_series:
      - series: 'catchment_watermark_seconds{topology="t",stage="failing",instance="a"}'
        values: 1000x40
      - series: 'catchment_watermark_seconds{topology="t",stage="failing",instance="b"}'
        values: 2000+60x40
      - series: 'catchment_watermark_seconds{topology="t",stage="healthy"}'
        values: 1000+60x40
      - series: 'catchment_watermark_seconds{topology="t",stage="drained"}'
        values: 1000x40
      - series: 'catchment_records_total{topology="t",stage="failing",outcome="written"}'
        values: 0+10x40
      - series: 'catchment_records_total{topology="t",stage="healthy",outcome="written"}'
        values: 0+10x40
      - series: 'catchment_records_total{topology="t",stage="drained",outcome="written"}'
        values: 7x40
    alert_rule_test:
      - alertname: CatchmentWatermarkStuck
        eval_time: 38m
        exp_alerts:
          - exp_labels: { topology: t, stage: failing, severity: warning }
            exp_annotations:
              summary: A stage settles records and its watermark does not advance, so no window closes.
              action: >-
                `catchment status` names the partition that holds it back. Check its producer's event times, and whether its records wait for a step.

  - interval: 1m
    input_series:
      - series: 'catchment_restoring_partitions{topology="t",stage="failing"}'
        values: 2x40
      - series: 'catchment_restoring_partitions{topology="t",stage="healthy"}'
        values: 0x30 2x10
    alert_rule_test:
      - alertname: CatchmentLongRestore
        eval_time: 38m
        exp_alerts:
          - exp_labels: { topology: t, stage: failing, severity: warning }
            exp_annotations:
              summary: A stage has been restoring state for 15 minutes.
              action: >-
                `catchment status` shows the offsets that remain. Keep --state-dir on a persistent volume, and check that the broker compacts the changelog.

  - interval: 1m
    input_series:
      - series: 'catchment_faults_total{topology="t",stage="failing",kind="late"}'
        values: 0+1x40
      - series: 'catchment_faults_total{topology="t",stage="healthy",kind="late"}'
        values: 5x40
      - series: 'catchment_faults_total{topology="t",stage="healthy",kind="mapping"}'
        values: 0+1x40
      - series: 'catchment_records_total{topology="t",stage="failing",outcome="written"}'
        values: 0+100x40
      - series: 'catchment_records_total{topology="t",stage="healthy",outcome="written"}'
        values: 0+100x40
    alert_rule_test:
      - alertname: CatchmentLateRecords
        eval_time: 38m
        exp_alerts:
          - exp_labels: { topology: t, stage: failing, severity: warning }
            exp_annotations:
              summary: Over 0.1% of a stage's records are late.
              action: >-
                Raise the stream's `max_delay`, or set `late` to `correct`. `catchment faults replay` corrects the windows that lack them.

  - interval: 1m
    input_series:
      - series: 'catchment_stage_state{topology="t",stage="failing",state="running"}'
        values: 1x9 stale
    alert_rule_test:
      - alertname: CatchmentNoNodes
        eval_time: 9m
        exp_alerts: []
      - alertname: CatchmentNoNodes
        eval_time: 13m
        exp_alerts: &NoNodes
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Prometheus scrapes no Catchment node.
              action: >-
                `catchment status` lists the running nodes. If there is none, start one. Otherwise check the scrape targets and the nodes' --listen.
      - alertname: CatchmentNoNodes
        eval_time: 2h
        exp_alerts: *NoNodes

  - interval: 1m
    input_series:
      - series: 'catchment_stage_state{topology="t",stage="failing",state="running"}'
        values: 1x9 stale
      - series: 'catchment_stage_state{topology="t",stage="healthy",state="running",instance="replaced"}'
        values: 1x9 stale
      - series: 'catchment_stage_state{topology="t",stage="healthy",state="running",instance="new"}'
        values: _x10 stale 1x600
      - series: 'catchment_stage_state{topology="t",stage="paused",state="running"}'
        values: 0x620
    alert_rule_test:
      - alertname: CatchmentStageAbsent
        eval_time: 9m
        exp_alerts: []
      - alertname: CatchmentStageAbsent
        eval_time: 13m
        exp_alerts: &StageAbsent
          - exp_labels: { topology: t, stage: failing, severity: critical }
            exp_annotations:
              summary: No scraped node has a stage that one had within the last day.
              action: >-
                `catchment status` lists the running nodes and their stages. Start a node, or silence this for a day if the stage was removed or renamed.
      - alertname: CatchmentStageAbsent
        eval_time: 10h
        exp_alerts: *StageAbsent

  - interval: 1m
    input_series:
      - series: 'catchment_stage_state{topology="t",stage="failing",state="waiting",instance="a"}'
        values: 1x20
      - series: 'catchment_stage_state{topology="t",stage="failing",state="waiting",instance="b"}'
        values: 0x20
      - series: 'catchment_stage_state{topology="t",stage="healthy",state="waiting"}'
        values: 0x14 1 1 1 0 0 0
    alert_rule_test:
      - alertname: CatchmentStageWaiting
        eval_time: 18m
        exp_alerts:
          - exp_labels: { topology: t, stage: failing, severity: critical }
            exp_annotations:
              summary: A stage is waiting for a broker or a service.
              action: >-
                `catchment status` names what it waits for. Restore that, and it continues by itself. No record is faulted or lost meanwhile.

  - interval: 1m
    input_series:
      - series: 'catchment_lag_records{topology="t",stage="failing"}'
        values: 0+50x60
      - series: 'catchment_lag_records{topology="t",stage="healthy"}'
        values: >-
          20000 90000 40000 20000 90000 40000 20000 90000 40000 20000 90000 40000 20000 90000 40000 20000 90000 40000
          20000 90000 40000 20000 90000 40000 20000 90000 40000 20000 90000 40000 20000 90000 40000 20000 90000 40000
          20000 90000 40000 20000 90000 40000 20000 90000 40000 20000 90000 40000 20000 90000 40000 20000 90000 40000
          20000 90000 40000 20000 90000 40000
      - series: 'catchment_lag_records{topology="t",stage="recovering"}'
        values: 900000-10000x60
      - series: 'catchment_lag_records{topology="t",stage="burst"}'
        values: 0x30 50000 50000 50000 50000 50000 50000 50000 50000 0x21
    alert_rule_test:
      - alertname: CatchmentLagGrowing
        eval_time: 40m
        exp_alerts: &LagGrowing
          - exp_labels: { topology: t, stage: failing, severity: warning }
            exp_annotations:
              summary: A stage's consumer lag keeps growing.
              action: >-
                Its input is faster than it. Look for a slow outside call or a hot partition on the dashboard, or add nodes, workers and partitions.
      - alertname: CatchmentLagGrowing
        eval_time: 60m
        exp_alerts: *LagGrowing

  - interval: 1m
    input_series:
      - series: 'catchment_fault_cause_age_seconds{topology="t",stage="failing",group="9f2c41d0",kind="http",processor="lookup"}'
        values: _x10 5+60x80
      - series: 'catchment_fault_cause_age_seconds{topology="t",stage="failing",group="0a1b2c3d",kind="http",processor="lookup"}'
        values: 7200+60x90
      - series: 'catchment_fault_cause_age_seconds{topology="t",stage="healthy",group="0a1b2c3d",kind="http",processor="lookup"}'
        values: 7200+60x90
    alert_rule_test:
      - alertname: CatchmentNewFaultCause
        eval_time: 5m
        exp_alerts: []
      - alertname: CatchmentNewFaultCause
        eval_time: 12m
        exp_alerts:
          - exp_labels: { topology: t, stage: failing, group: 9f2c41d0, kind: http, processor: lookup, severity: warning }
            exp_annotations:
              summary: A stage has faults of a cause that had no open fault an hour ago.
              action: >-
                `catchment faults show --group 9f2c41d0` shows them. Fix the cause and replay them, or discard them.
      - alertname: CatchmentNewFaultCause
        eval_time: 80m
        exp_alerts: []

  - interval: 1m
    input_series:
      - series: 'catchment_fault_oldest_age_seconds{topology="t",stage="failing"}'
        values: 86000+60x20
      - series: 'catchment_fault_oldest_age_seconds{topology="t",stage="healthy"}'
        values: 3600+60x20
    alert_rule_test:
      - alertname: CatchmentFaultsOpen
        eval_time: 5m
        exp_alerts: []
      - alertname: CatchmentFaultsOpen
        eval_time: 18m
        exp_alerts:
          - exp_labels: { topology: t, stage: failing, severity: warning }
            exp_annotations:
              summary: A stage has had a fault open for over a day.
              action: >-
                `catchment faults list` groups the open faults by cause. Replay or discard them.
