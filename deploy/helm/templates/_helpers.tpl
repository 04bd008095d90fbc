{{/* It always holds "alluvium", by which the alerts find the scrape job. */}}
{{- define "alluvium.name" -}}
{{ contains "alluvium" .Release.Name | ternary .Release.Name (print .Release.Name "-alluvium") }}
{{- end }}

{{- define "alluvium.selector" -}}
app.kubernetes.io/name: alluvium
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The name differs from the daemon's, so that its Deployment, Service and disruption budget select no shard. */}}
{{- define "alluvium.shardSelector" -}}
app.kubernetes.io/name: alluvium-shard
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .stream | quote }}
{{- end }}

{{- define "alluvium.labels" -}}
{{ include "alluvium.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Helm reads numbers as floats, and would print a million as 1e+06. */}}
{{- define "alluvium.text" -}}
{{ kindIs "string" . | ternary . (toJson .) | quote }}
{{- end }}
