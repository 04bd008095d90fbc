image:
  # No image is published: build the Dockerfile, and push it to your registry.
  repository: alluvium
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret whose keys become variables: ALLUVIUM_TOKEN, and such as ALLUVIUM_READ_TOKEN and UNITY_CATALOG_TOKEN.
existingSecret: ""
# Or the same keys, for a Secret that the chart makes.
secrets: {}
# Other variables, such as AWS_ENDPOINT_URL and ALLUVIUM_MEMORY_BUDGET.
env:
  ALLUVIUM_LOG_FORMAT: json

aws:
  # The region of the buckets and of Glue.
  region: ""
  # On EKS, the role that the pods assume by their service account. deploy/s3-policy.json shows what it needs.
  roleArn: ""
  # A Secret with the key `config`, `credentials` or both, as in ~/.aws. Choose a profile with AWS_PROFILE in `env`.
  configSecret: ""
  # Lets a definition sent over HTTP name tables in the Glue of `region`.
  allowGlue: false

# The buckets, brokers and URLs that a definition sent over HTTP may name. Queues and Unity Catalog are among the URLs.
allowedLocations: []
# Definitions to apply at each start, as text: --set-file streams.orders=orders.yaml
streams: {}
# Streams that each run as a StatefulSet beside the daemon, with one pod for each shard. Those pods get the same secrets,
# variables, resources and extra volumes as the daemon's, but have no API or metrics. `count` cannot change later.
# Kubernetes restarts a pod that exits, so use backfill-job.yaml for a trigger that ends.
#
#   shardedStreams:
#     customers:
#       count: 4
#       definition: |
#         name: customers
#         source:
#           files:
#             path: s3://raw/customers
#             shard:
#               index: ${SHARD_INDEX}
#               count: ${SHARD_COUNT}
#               by: [id]
#         schema: id long, name string, updated_at timestamp
#         steps:
#           - dedup: {keys: [id], keep: latest, by: updated_at}
#         output_mode: update
#         sinks:
#           - delta: {path: s3://lake/customers}
shardedStreams: {}

# More than one needs `database`.
replicas: 1
# The Secret that holds a postgres:// URL, and its key. Without it the catalog is SQLite.
database:
  secretName: ""
  secretKey: uri
# The volume of the SQLite catalog. Without it, a new pod knows only the definitions in `streams`.
persistence:
  enabled: true
  size: 1Gi
  storageClass: ""

# The memory budget follows limits.memory. Threads follow limits.cpu, or else the node's cores.
resources:
  requests: {cpu: 500m, memory: 2Gi}
  limits: {cpu: 2, memory: 2Gi}
# For state that outgrows memory, and for zip, Parquet and ORC files while they are read.
scratchSize: 20Gi
# Must exceed the 5 s before SIGTERM plus `shutdown_timeout`.
terminationGracePeriodSeconds: 35

# These two need the Prometheus Operator. The alerts cover every release, so enable them in one.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
alerts:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# For a role in another cloud, such as iam.gke.io/gcp-service-account.
serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {}
tolerations: []
affinity: {}

# For a folder of source files, Kafka's certificates, or a settings file that ALLUVIUM_CONFIG names.
extraVolumes: []
extraVolumeMounts: []
