{{- range $broker := include "felix-fila.brokers" . | fromYaml }}
{{- $_ := set . "root" $ }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "felix-fila.labels" . | nindent 4 }}
  annotations: {{ toJson .values.service.annotations }}
spec:
  type: {{ .values.service.type }}
  selector: {{ toJson .selector }}
  ports: {{- include "felix-fila.ports" .clientPorts | trim | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}-nodes
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "felix-fila.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  # A node is not ready until it has found the others by these names.
  publishNotReadyAddresses: true
  selector: {{ toJson .selector }}
  ports: {{- include "felix-fila.ports" (concat .clientPorts .innerPorts) | trim | nindent 4 }}
{{- if .values.external.addr }}
{{- $external := list }}
{{- range .clientPorts }}{{ if .external }}{{ $external = append $external . }}{{ end }}{{ end }}
{{- range $index := untilStep 1 (add1 .values.replicas | int) 1 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $broker.name }}-{{ $index }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "felix-fila.labels" $broker | nindent 4 }}
  annotations: {{ toJson $broker.values.external.annotations | replace "$(POD_INDEX)" (toString $index) }}
spec:
  type: {{ $broker.values.external.type }}
  selector:
    statefulset.kubernetes.io/pod-name: {{ $broker.name }}-{{ $index }}
  ports: {{- include "felix-fila.ports" $external | trim | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
