{{- if .Values.serviceMonitor.enabled }}
{{- range include "felix-fila.brokers" . | fromYaml }}
{{ include "felix-fila.object" (list $ "monitoring.coreos.com/v1" "ServiceMonitor" .name) }}
    {{- with $.Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    # The headless Service, which also lists the pods that are not ready.
    matchLabels: {{ merge (dict "app.kubernetes.io/component" "nodes") .selector | toJson }}
  endpoints:
    - port: {{ .healthPort }}
      interval: {{ quote $.Values.serviceMonitor.interval }}
      {{- if and (eq .kind "fila") $.Values.serviceMonitor.keySecret }}
      scheme: https
      tlsConfig:
        # Pods are scraped by address, which the certificate does not name.
        serverName: {{ .service }}
        ca:
          secret: {name: {{ $.Values.tls.existingSecret | default (print $.Release.Name "-tls") | quote }}, key: ca.crt}
      authorization:
        credentials: {name: {{ quote $.Values.serviceMonitor.keySecret }}, key: api-key}
      {{- end }}
{{- end }}
{{- end }}
