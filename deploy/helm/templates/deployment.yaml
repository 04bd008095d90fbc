{{- $name := include "alluvium.name" . }}
{{- $database := .Values.database.secretName }}
{{- $claim := and .Values.persistence.enabled (not $database) }}
{{- if not (or .Values.existingSecret .Values.secrets.ALLUVIUM_TOKEN) }}
{{- fail "the API needs a token: set existingSecret to a Secret with the key ALLUVIUM_TOKEN, or set secrets.ALLUVIUM_TOKEN" }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) (not $database) }}
{{- fail "replicas share their catalog through PostgreSQL: set database.secretName" }}
{{- end }}
{{- $allowed := .Values.allowedLocations }}
{{- if .Values.aws.allowGlue }}
{{- $region := required "each region has its own Glue: set aws.region" .Values.aws.region }}
{{- $allowed = append $allowed (printf "https://glue.%s.amazonaws.com" $region) }}
{{- end }}
{{- $pod := dict "root" . "selector" (include "alluvium.selector" .) "definitions" .Values.streams "configMap" (print $name "-streams") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "alluvium.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $database }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- else }}
  strategy:
    type: Recreate
  {{- end }}
  selector:
    matchLabels: {{- include "alluvium.selector" . | nindent 6 }}
  template:
    metadata: {{- include "alluvium.podMetadata" $pod | nindent 6 }}
    spec:
      {{- include "alluvium.podSettings" $pod | nindent 6 }}
      containers:
        - name: alluvium
          {{- include "alluvium.containerSettings" . | nindent 10 }}
          args: [serve, --streams, /etc/alluvium/streams]
          env:
            - name: ALLUVIUM_ALLOWED_LOCATIONS
              value: {{ join "," $allowed | quote }}
            {{- if $database }}
            - name: ALLUVIUM_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ quote $database }}, key: {{ quote .Values.database.secretKey }}}
            {{- end }}
            {{- include "alluvium.env" . | indent 12 }}
          ports:
            - {name: http, containerPort: 8470}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # Requests still arrive until the Service has dropped the pod.
            preStop:
              sleep: {seconds: 5}
          volumeMounts:
            - {name: catalog, mountPath: /var/lib/alluvium}
            {{- include "alluvium.volumeMounts" . | nindent 12 }}
      volumes:
        - name: catalog
          {{- if $claim }}
          persistentVolumeClaim: {claimName: {{ $name }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- include "alluvium.volumes" $pod | nindent 8 }}
{{- if $claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- include "alluvium.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.persistence.size }}}
{{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "alluvium.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "alluvium.selector" . | nindent 6 }}
{{- end }}
