{{/* What the pods of the daemon and of the shards have in common. */}}

{{/* Takes `root`, the pod's `selector`, and its `definitions`, a change to which replaces the pod. */}}
{{- define "alluvium.podMetadata" -}}
{{- $values := .root.Values -}}
labels: {{- merge (fromYaml .selector) (include "alluvium.labels" .root | fromYaml) $values.podLabels | toYaml | nindent 2 }}
annotations:
  checksum/config: {{ list .definitions $values.secrets | toJson | sha256sum }}
  {{- with $values.podAnnotations }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* Takes `root` and the pod's `selector`. */}}
{{- define "alluvium.podSettings" -}}
{{- $values := .root.Values -}}
serviceAccountName: {{ include "alluvium.name" .root }}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: {{ $values.terminationGracePeriodSeconds }}
securityContext: {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- with $values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" }}
{{- with get $values $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- .selector | nindent 8 }}
{{- end }}

{{- define "alluvium.containerSettings" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
envFrom:
  {{- with .Values.existingSecret }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
  {{- if .Values.secrets }}
  - secretRef: {name: {{ include "alluvium.name" . }}-env}
  {{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "alluvium.env" -}}
{{- range $key, $value := .Values.env }}
- name: {{ $key }}
  value: {{ include "alluvium.text" $value }}
{{- end }}
{{- end }}

{{- define "alluvium.volumeMounts" -}}
- {name: streams, mountPath: /etc/alluvium/streams, readOnly: true}
- {name: scratch, mountPath: /tmp}
{{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}

{{/* Takes `root`, and the `configMap` that holds the pod's definitions. */}}
{{- define "alluvium.volumes" -}}
- name: streams
  configMap: {name: {{ .configMap }}}
- name: scratch
  emptyDir: {sizeLimit: {{ .root.Values.scratchSize }}}
{{- with .root.Values.extraVolumes }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}
