{{- range include "felix-fila.brokers" . | fromYaml }}
{{- $_ := set . "root" $ }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "felix-fila.labels" . | nindent 4 }}
  annotations:
    felix-fila/replicas: {{ quote .values.replicas }}
data:
  {{ .file }}: |
    {{- include (printf "felix-fila.%s.file" .kind) . | trim | nindent 4 }}
{{- end }}
