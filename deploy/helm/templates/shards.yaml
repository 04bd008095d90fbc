{{- range $stream, $shards := .Values.shardedStreams }}
{{- $name := printf "%s-shards-%s" (include "alluvium.name" $) $stream }}
{{- /* Kubernetes accepts a longer name, but then cannot label the pods, and makes none. */}}
{{- if not (regexMatch "^[a-z0-9-]{1,51}[a-z0-9]$" $name) }}
{{- fail (printf "rename shardedStreams.%s: %s must be at most 52 lowercase letters, digits and hyphens" $stream $name) }}
{{- end }}
{{- if not (and (kindIs "map" $shards) (kindIs "string" $shards.definition)) }}
{{- fail (printf "give shardedStreams.%s.definition as text, after a |" $stream) }}
{{- end }}
{{- if not (contains "${SHARD_INDEX" $shards.definition) }}
{{- fail (printf "every pod of shardedStreams.%s would do the same work: give its source a shard with `index: ${SHARD_INDEX}`" $stream) }}
{{- end }}
{{- $count := int $shards.count }}
{{- if lt $count 1 }}
{{- fail (printf "set shardedStreams.%s.count to the number of shards" $stream) }}
{{- end }}
{{- $selector := include "alluvium.shardSelector" (dict "root" $ "stream" $stream) }}
{{- $pod := dict "root" $ "selector" $selector "definitions" $shards.definition "configMap" $name }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "alluvium.labels" $ | nindent 4 }}
data:
  stream.yaml: {{ toJson $shards.definition }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "alluvium.labels" $ | nindent 4 }}
spec:
  replicas: {{ $count }}
  # A shard listens on no port, so no Service has this name.
  serviceName: {{ $name }}
  # Shards do not depend on each other, so one that cannot start must not hold up the rest.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata: {{- include "alluvium.podMetadata" $pod | nindent 6 }}
    spec:
      {{- include "alluvium.podSettings" $pod | nindent 6 }}
      containers:
        - name: alluvium
          {{- include "alluvium.containerSettings" $ | nindent 10 }}
          args: [run, /etc/alluvium/streams/stream.yaml]
          env:
            - name: SHARD_INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - name: SHARD_COUNT
              value: {{ quote $count }}
            {{- include "alluvium.env" $ | indent 12 }}
          volumeMounts: {{- include "alluvium.volumeMounts" $ | nindent 12 }}
      volumes: {{- include "alluvium.volumes" $pod | nindent 8 }}
{{- end }}
