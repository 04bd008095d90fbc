# Loads one large folder into one table with four pods. `completions` must equal the shard's `count`.
# The ConfigMap has a definition for each way to divide the work, and the container's `args` choose one.
apiVersion: v1
kind: ConfigMap
metadata:
  name: alluvium-backfill
data:
  # Without a step that keeps state, each shard reads only its share of the files.
  stream.yaml: |
    name: backfill
    source:
      files:
        path: s3://raw/orders
        shard:
          index: ${JOB_COMPLETION_INDEX}
          count: 4
    schema: order_id long, ordered_at timestamp, country string, quantity int, price decimal(8,2)
    sinks:
      - delta: {path: s3://lake/orders, partition_by: [country]}
    trigger: available_now
  # With `by`, each shard reads every file, and keeps only the orders that hash to it and their state.
  # The columns of `by` must be among the keys of every step that keeps state.
  keyed-stream.yaml: |
    name: backfill
    source:
      files:
        path: s3://raw/orders
        shard:
          index: ${JOB_COMPLETION_INDEX}
          count: 4
          by: [order_id]
    schema: order_id long, updated_at timestamp, country string, quantity int, price decimal(8,2)
    steps:
      - dedup: {keys: [order_id], keep: latest, by: updated_at}
    output_mode: update
    sinks:
      - delta: {path: s3://lake/orders, partition_by: [country]}
    trigger: available_now
---
apiVersion: batch/v1
kind: Job
metadata:
  name: alluvium-backfill
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A shard that is tried again carries on from its checkpoint.
  backoffLimitPerIndex: 6
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      # The definition is wrong.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
      # The shard is done, but some file could not be read.
      - action: FailIndex
        onExitCodes: {operator: In, values: [3]}
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: alluvium
          image: alluvium:0.1.0
          args: [run, /etc/alluvium/keyed-stream.yaml, --json]
          envFrom:
            # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION
            - secretRef: {name: alluvium}
          resources:
            requests: {cpu: 2, memory: 2Gi}
            limits: {cpu: 2, memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: stream, mountPath: /etc/alluvium, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: stream, configMap: {name: alluvium-backfill}}
        - {name: tmp, emptyDir: {}}
