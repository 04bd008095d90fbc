# promtool test rules deploy/alerts-test.yaml
rule_files: [helm/files/alerts.yaml]
tests:
  - name: one replica that answers is enough
    interval: 1m
    input_series:
      - {series: 'up{job="alluvium", instance="a"}', values: 0x30}
      - {series: 'up{job="alluvium", instance="b"}', values: 1x10 0x20}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, stream) (ALERTS{alertstate="firing"})', eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 16m, exp_samples: [{labels: '{alertname="AlluviumDown"}', value: 1}]}

  - name: a daemon that is no longer a target is down
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="AlluviumDown"}', value: 1}]}

  - name: a replica without its database alerts, unless it is soon back
    interval: 1m
    input_series:
      - {series: 'up{job="alluvium"}', values: 1x10}
      - {series: 'alluvium_catalog_up{instance="a"}', values: 1 0x9}
      - {series: 'alluvium_catalog_up{instance="b"}', values: 1 1 0 0 1x6}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="AlluviumCatalogDown"}', value: 1}]}

  - name: a failure and failed files keep their alerts when the stream moves
    interval: 1m
    input_series:
      - &up {series: 'up{job="alluvium"}', values: 1x200}
      - {series: 'alluvium_stream_state{instance="a", stream="bad", state="failed"}', values: 1x7 stale}
      - {series: 'alluvium_stream_state{instance="b", stream="bad", state="failed"}', values: _x8 1x5}
      - {series: 'alluvium_stream_state{instance="a", stream="good", state="failed"}', values: 0x12}
      - {series: 'alluvium_failed_files{instance="a", stream="bad"}', values: 2x7 stale}
      - {series: 'alluvium_failed_files{instance="b", stream="bad"}', values: _x8 2x5}
      - {series: 'alluvium_failed_files{instance="a", stream="good"}', values: 0x12}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="AlluviumStreamFailed", stream="bad"}', value: 1}
          - {labels: '{alertname="AlluviumFilesFailed", stream="bad"}', value: 1}

  - name: an overdue delivery alerts until it comes, unless it is only a little late
    interval: 1m
    input_series:
      - *up
      - {series: 'alluvium_delivery_overdue{instance="a", stream="missing"}', values: 0 1x3 stale}
      - {series: 'alluvium_delivery_overdue{instance="b", stream="missing"}', values: _x5 1x4 0x5}
      - {series: 'alluvium_delivery_overdue{instance="a", stream="slow"}', values: 0x3 1x3 0x8}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="AlluviumDeliveryOverdue", stream="missing"}', value: 1}]}
      - {expr: *firing, eval_time: 10m, exp_samples: []}

  - name: a table that stays out of its catalog alerts, and a short outage does not
    interval: 1m
    input_series:
      - *up
      - {series: 'alluvium_unregistered_tables{instance="a", stream="refused"}', values: 2x7 stale}
      - {series: 'alluvium_unregistered_tables{instance="b", stream="refused"}', values: _x8 1x12}
      - {series: 'alluvium_unregistered_tables{instance="a", stream="delayed"}', values: 0x5 1x10 0x4}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 16m, exp_samples: [{labels: '{alertname="AlluviumTableUnregistered", stream="refused"}', value: 1}]}

  - name: a stream that waits or retries is stalled, and one that is idle, busy or stopped is not
    interval: 1m
    input_series:
      - *up
      - {series: 'alluvium_stream_state{stream="retries", state="retrying"}', values: 1x7 0 1x20}
      - {series: 'alluvium_stream_state{stream="waits", state="running"}', values: 1x30}
      - {series: 'alluvium_backlog_files{stream="waits"}', values: 3x30}
      - {series: 'alluvium_backlog_records{stream="waits"}', values: 0x30}
      - {series: 'alluvium_last_commit_timestamp_seconds{stream="waits"}', values: 0x30}
      - {series: 'alluvium_stream_state{stream="idle", state="running"}', values: 1x30}
      - {series: 'alluvium_backlog_files{stream="idle"}', values: 0x30}
      - {series: 'alluvium_backlog_records{stream="idle"}', values: 0x30}
      - {series: 'alluvium_stream_state{stream="busy", state="running"}', values: 1x30}
      - {series: 'alluvium_backlog_files{stream="busy"}', values: 0x30}
      - {series: 'alluvium_backlog_records{stream="busy"}', values: 900x30}
      - {series: 'alluvium_last_commit_timestamp_seconds{stream="busy"}', values: 0+60x30}
      - {series: 'alluvium_stream_state{stream="stopped", state="running"}', values: 0x30}
      - {series: 'alluvium_backlog_files{stream="stopped"}', values: 3x30}
      - {series: 'alluvium_backlog_records{stream="stopped"}', values: 900x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="AlluviumStreamStalled", stream="retries"}', value: 1}
          - {labels: '{alertname="AlluviumStreamStalled", stream="waits"}', value: 1}

  - name: a backlog that grows alerts, and one that is steady, drains or empties does not
    interval: 1m
    input_series:
      - *up
      - {series: 'alluvium_backlog_records{instance="a", stream="grows"}', values: 100+100x20 stale}
      - {series: 'alluvium_backlog_records{instance="b", stream="grows"}', values: _x21 2200+100x30}
      - {series: 'alluvium_backlog_records{stream="steady"}', values: 5000x50}
      - {series: 'alluvium_backlog_records{stream="drains"}', values: 9000-100x50}
      - {series: 'alluvium_backlog_records{stream="empties"}', values: 1+100x30 0 3000+900x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 25m, exp_samples: []}
      - {expr: *firing, eval_time: 40m, exp_samples: [{labels: '{alertname="AlluviumBacklogGrowing", stream="grows"}', value: 1}]}

  - name: a quarantine rate alerts when it is both high and unusual
    interval: 1m
    input_series:
      - *up
      - {series: 'alluvium_rows_read_total{stream="rises"}', values: 0+1000x150}
      - {series: 'alluvium_rows_total{stream="rises", outcome="quarantined"}', values: 0+10x120 1400+200x29}
      - {series: 'alluvium_rows_read_total{stream="always high"}', values: 0+1000x150}
      - {series: 'alluvium_rows_total{stream="always high", outcome="quarantined"}', values: 0+200x150}
      - {series: 'alluvium_rows_read_total{stream="still low"}', values: 0+1000x150}
      - {series: 'alluvium_rows_total{stream="still low", outcome="quarantined"}', values: 0+1x120 150+30x29}
    promql_expr_test:
      - {expr: *firing, eval_time: 120m, exp_samples: []}
    alert_rule_test:
      - alertname: AlluviumQuarantineRising
        eval_time: 145m
        exp_alerts:
          - exp_labels: {severity: warning, stream: rises}
            exp_annotations:
              summary: Stream rises quarantines 20% of its records, far more than usual.
              runbook: Query its `quarantine` for `reason` and `detail`. Mend the producer or the definition, then `POST …/replay`.
