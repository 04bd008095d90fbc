{{- $name := include "alluvium.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "alluvium.labels" . | nindent 4 }}
  {{- $role := ternary (dict) (dict "eks.amazonaws.com/role-arn" .Values.aws.roleArn) (empty .Values.aws.roleArn) }}
  {{- with merge $role .Values.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-streams
  labels: {{- include "alluvium.labels" . | nindent 4 }}
data:
  {{- range $file, $text := .Values.streams }}
  {{- if not (kindIs "string" $text) }}
  {{- fail (printf "give streams.%s as text, after a |: Helm sorts a map's keys, which would reorder columns" $file) }}
  {{- end }}
  {{ $file }}.yaml: {{ toJson $text }}
  {{- end }}
{{- with .Values.secrets }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-env
  labels: {{- include "alluvium.labels" $ | nindent 4 }}
data:
  {{- range $key, $value := . }}
  {{ $key }}: {{ toString $value | b64enc | quote }}
  {{- end }}
{{- end }}
