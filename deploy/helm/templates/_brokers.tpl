{{/*
What tells the two brokers apart, as YAML by name, for those that are enabled. The other templates
range over it, and pass a broker on with the chart's context as its `root`.
*/}}
{{- define "felix-fila.brokers" -}}
{{- range $kind := list "fila" "felix" }}
{{- $values := get $.Values $kind }}
{{- if $values.enabled }}
{{- $name := printf "%s-%s" $.Release.Name $kind }}
{{ $kind }}:
  kind: {{ $kind }}
  name: {{ $name }}
  service: {{ $name }}.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}
  domain: {{ $name }}-nodes.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}
  values: {{ toJson $values }}
  selector:
    app.kubernetes.io/name: {{ $kind }}
    app.kubernetes.io/instance: {{ quote $.Release.Name }}
  {{- if eq $kind "fila" }}
  file: fila.toml
  addrPrefix: FILA_SERVER
  healthPort: http
  clientPorts:
    - {name: client, port: 5555, protocol: TCP, external: true}
    - {name: http, port: 5556, protocol: TCP}
  innerPorts: [{name: cluster, port: 5557, protocol: TCP}]
  {{- else }}
  file: felix.yml
  addrPrefix: FELIX
  healthPort: metrics
  clientPorts:
    - {name: quic, port: 5000, protocol: UDP, external: true}
    - {name: http, port: 8081, protocol: TCP}
    {{- if ($values.nats).enabled }}
    - {name: nats, port: 4222, protocol: TCP, external: {{ not (empty $values.nats.externalAddr) }}}
    {{- end }}
  innerPorts: [{name: metrics, port: 8080, protocol: TCP}]
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "felix-fila.releaseLabels" -}}
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "felix-fila.labels" -}}
app.kubernetes.io/name: {{ .kind }}
{{ include "felix-fila.releaseLabels" .root }}
{{- end }}

{{- define "felix-fila.ports" -}}
{{- range . }}
- {name: {{ .name }}, port: {{ .port }}, targetPort: {{ .name }}, protocol: {{ .protocol }}}
{{- end }}
{{- end }}

{{/* Where a Felix finds its control plane, if it has one. */}}
{{- define "felix-fila.controlPlane" -}}
{{- $fila := (include "felix-fila.brokers" . | fromYaml).fila }}
{{- .Values.felix.controlPlane.url | default (and $fila (printf "https://%s:5556" $fila.service)) | default "" }}
{{- end }}
