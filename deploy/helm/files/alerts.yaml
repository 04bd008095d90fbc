# A stream's series move with it between replicas, so no alert on a stream keeps `instance` or `pod`.
groups:
  - name: alluvium
    rules:
      - alert: AlluviumDown
        expr: max by (namespace, job) (up{job=~".*alluvium.*"}) == 0 or absent(up{job=~".*alluvium.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Alluvium daemon answers.
          runbook: Read the last lines of its log. Streams carry on from their checkpoints once it is back.

      - alert: AlluviumCatalogDown
        expr: alluvium_catalog_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Replica {{ $labels.instance }} cannot reach PostgreSQL, and runs no stream.
          runbook: Its log has the database's error. Mend that; the replica rejoins by itself.

      - alert: AlluviumStreamFailed
        expr: max by (namespace, job, stream) (alluvium_stream_state{state="failed"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Stream {{ $labels.stream }} has failed, and will not retry.
          runbook: "`alluvium streams status` gives the cause and the remedy. Then run `alluvium streams start`."

      # Each attempt may pass through `running`, hence the two minutes.
      - alert: AlluviumStreamStalled
        expr: |
          (
            max by (namespace, job, stream) (max_over_time(alluvium_stream_state{state=~"starting|retrying"}[2m])) == 1
            or
            max by (namespace, job, stream) (
              (alluvium_backlog_files + alluvium_backlog_records) * ignoring (state) alluvium_stream_state{state="running"}
            ) > 0
          )
          unless max by (namespace, job, stream) (alluvium_last_commit_timestamp_seconds) > time() - 120
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Stream {{ $labels.stream }} has work to do, and has committed nothing for 15 minutes.
          runbook: "`alluvium streams status` names what it waits for. If nothing, its batch is too large: lower `max_bytes_per_trigger`."

      - alert: AlluviumFilesFailed
        expr: max by (namespace, job, stream) (alluvium_failed_files) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Stream {{ $labels.stream }} could not read {{ $value }} file(s).
          runbook: "`GET /v1/streams/{name}/files?status=failed` says why. Mend the file or the definition, or `POST …/files/retry`."

      - alert: AlluviumDeliveryOverdue
        expr: max by (namespace, job, stream) (alluvium_delivery_overdue) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Stream {{ $labels.stream }} has not had the delivery that it expects.
          runbook: "`alluvium streams status` says when it was due. Look for a failed file or a missing marker, and then ask the sender."

      - alert: AlluviumTableUnregistered
        expr: max by (namespace, job, stream) (alluvium_unregistered_tables) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Stream {{ $labels.stream }} has {{ $value }} table(s) that Glue or Unity Catalog has not registered.
          runbook: "Rows still load. `catalogs` in `GET /v1/streams/{name}` has the error. Mend the access, or remove the entry that points elsewhere."

      - alert: AlluviumBacklogGrowing
        expr: |
          deriv(max by (namespace, job, stream) (alluvium_backlog_records)[15m:1m]) > 0
          and min_over_time(max by (namespace, job, stream) (alluvium_backlog_records)[15m:1m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The backlog of stream {{ $labels.stream }} has grown for 30 minutes.
          runbook: If its daemon is at its CPU limit, add cores, replicas or shards. If not, raise the source's limits per trigger.

      - alert: AlluviumQuarantineRising
        expr: |
          (
            sum by (namespace, job, stream) (rate(alluvium_rows_total{outcome="quarantined"}[15m]))
            / sum by (namespace, job, stream) (rate(alluvium_rows_read_total[15m]))
          ) > 0.05
          unless (
            sum by (namespace, job, stream) (rate(alluvium_rows_total{outcome="quarantined"}[15m]))
            / sum by (namespace, job, stream) (rate(alluvium_rows_read_total[15m]))
          ) < 2 * (
            sum by (namespace, job, stream) (increase(alluvium_rows_total{outcome="quarantined"}[1d] offset 1h))
            / sum by (namespace, job, stream) (increase(alluvium_rows_read_total[1d] offset 1h))
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Stream {{ $labels.stream }} quarantines {{ $value | humanizePercentage }} of its records, far more than usual.
          runbook: Query its `quarantine` for `reason` and `detail`. Mend the producer or the definition, then `POST …/replay`.
