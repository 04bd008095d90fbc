{{/* What the pods of the daemon and of the shards have in common. */}}

{{/* Takes `root`, the pod's `selector`, and its `definitions`, a change to which replaces the pod. */}}
{{- define "alluvium.podMetadata" -}}
{{- $values := .root.Values -}}
labels: {{- merge (fromYaml .selector) (include "alluvium.labels" .root | fromYaml) $values.podLabels | toYaml | nindent 2 }}
annotations:
  checksum/config: {{ list .definitions $values.secrets $values.aws.roleArn | toJson | sha256sum }}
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
{{- $aws := dict }}
{{- with .Values.aws.region }}{{ $_ := set $aws "AWS_REGION" . }}{{ end }}
{{- if .Values.aws.configSecret }}
{{- $_ := set $aws "AWS_CONFIG_FILE" "/etc/alluvium/aws/config" }}
{{- $_ := set $aws "AWS_SHARED_CREDENTIALS_FILE" "/etc/alluvium/aws/credentials" }}
{{- end }}
{{- range $key, $value := merge $aws .Values.env }}
- name: {{ $key }}
  value: {{ include "alluvium.text" $value }}
{{- end }}
{{- end }}

{{- define "alluvium.volumeMounts" -}}
- {name: streams, mountPath: /etc/alluvium/streams, readOnly: true}
- {name: scratch, mountPath: /tmp}
{{- if .Values.aws.configSecret }}
- {name: aws, mountPath: /etc/alluvium/aws, readOnly: true}
{{- end }}
{{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}

{{/* Takes `root`, and the `configMap` that holds the pod's definitions. */}}
{{- define "alluvium.volumes" -}}
- name: streams
  configMap: {name: {{ .configMap }}}
- name: scratch
  emptyDir: {sizeLimit: {{ .root.Values.scratchSize }}}
{{- with .root.Values.aws.configSecret }}
- name: aws
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- with .root.Values.extraVolumes }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}
